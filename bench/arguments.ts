import { parseArgs } from 'node:util';
import { type ImplementationName, IMPLEMENTATIONS } from './implementations/index.js';
import type { Load } from './job.js';
import type { Scenario } from './scenario.js';
import { DEFAULT_GROUPS, SCENARIOS } from './scenarios.js';

const GROUPS = [...new Set(SCENARIOS.map(({ group }) => group))];
const getScenarioNames = (group: string): string[] =>
  SCENARIOS.filter((scenario) => scenario.group === group).map(({ name }) => name);

const USAGE = `npm run bench -- [scenario or group ...] [options]

${GROUPS.map((group) => `  ${group}: ${getScenarioNames(group).join(' ')}`).join('\n')}

The default is ${DEFAULT_GROUPS.join(' ')}, against the strongest peers.
A run replaces the saved results of its scenarios, and keeps the others.

  --all                 every peer and reference; without a scenario, every group too
  --rounds n            rounds for each implementation
  --seconds s           the duration of a round; the warm-up changes in proportion
  --no-build            measure what the last run built
  --saved               run nothing, and report the saved results
  --write               put the saved results into docs/performance.md and its chart

With these, nothing is saved:

  --only a,b            implementations: ${Object.keys(IMPLEMENTATIONS).join(' ')}
  --retry ms            the peers' delay between attempts
  --pipelining on|off   the peers' auto-pipelining
  --cpu-prof            write CPU profiles of our processes`;

export interface Arguments {
  scenarios: Scenario[];
  all: boolean;
  only?: ImplementationName[];
  rounds?: number;
  seconds?: number;
  peerSettings: Partial<Load>;
  profile: boolean;
  build: boolean;
  /** True if the results may be saved: no option has changed the implementations or their settings. */
  save: boolean;
  saved: boolean;
  write: boolean;
}

export function readArguments(): Arguments {
  try {
    return parseArguments();
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    process.exit(2);
  }
}

function parseArguments(): Arguments {
  const [text, flag] = [{ type: 'string' }, { type: 'boolean', default: false }] as const;
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...{ only: text, rounds: text, seconds: text, retry: text, pipelining: text },
      ...{ all: flag, 'cpu-prof': flag, 'no-build': flag, saved: flag, write: flag, help: flag },
    },
  });
  if (values.help) {
    console.log(USAGE);
    process.exit();
  }
  const { all, pipelining, saved, write, 'cpu-prof': profile } = values;
  const only = values.only?.split(',');
  const retryDelayMs = parsePositiveNumber('retry', values.retry, 'integer');
  assertKnownNames('scenario', positionals, [...GROUPS, ...SCENARIOS.map(({ name }) => name)]);
  assertKnownNames('implementation', only ?? [], Object.keys(IMPLEMENTATIONS));
  assertKnownNames('pipelining setting', [pipelining ?? 'on'], ['on', 'off']);
  const selectedNames: string[] = positionals.length > 0 ? positionals : all ? GROUPS : DEFAULT_GROUPS;

  return {
    ...{ all, profile, saved, write },
    scenarios: SCENARIOS.filter(({ name, group }) => selectedNames.includes(name) || selectedNames.includes(group)),
    only: only as ImplementationName[] | undefined,
    rounds: parsePositiveNumber('rounds', values.rounds, 'integer'),
    seconds: parsePositiveNumber('seconds', values.seconds, 'number'),
    peerSettings: { ...(retryDelayMs && { retryDelayMs }), ...(pipelining && { pipelining: pipelining === 'on' }) },
    build: !values['no-build'],
    save: !(only || retryDelayMs || pipelining || profile),
  };
}

function assertKnownNames(kind: string, names: string[], known: string[]): void {
  const unknownName = names.find((name) => !known.includes(name));
  if (unknownName !== undefined)
    throw new Error(`Unknown ${kind} ${JSON.stringify(unknownName)}. Expected one of ${known.join(', ')}.`);
}

function parsePositiveNumber(name: string, text: string | undefined, kind: 'number' | 'integer'): number | undefined {
  if (text === undefined) return undefined;
  const value = Number(text);
  if (value > 0 && (kind === 'number' ? Number.isFinite(value) : Number.isInteger(value))) return value;
  throw new Error(`--${name} must be a positive ${kind}, received "${text}".`);
}
