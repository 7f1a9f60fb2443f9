// Usage: npm run test:faults -- [--store redis] [--leases short|default] [--seconds 60] [--seed 1] [--only stall]
// `--store` and `--only` may be repeated. Without `--store`, all stores run sequentially. Prints a Markdown table.
import { parseArgs } from 'node:util';
import { checkInvariants, type CheckResult } from './invariant-checker.js';
import { runFaultTest } from './harness.js';
import type { History, FaultRecord } from './history.js';
import { getDurationMs } from './periods.js';
import { FIXTURES } from './fixtures/index.js';

/** The maximum number of printed violations of each kind. */
const MAX_SAMPLES_PER_KIND = 3;

const { values: flags } = parseArgs({
  options: {
    store: { type: 'string', multiple: true, default: Object.keys(FIXTURES) },
    leases: { type: 'string', default: 'short' },
    seconds: { type: 'string', default: '60' },
    seed: { type: 'string', default: '1' },
    only: { type: 'string', multiple: true },
  },
});
const options = {
  leaseProfile: parseChoice('--leases', flags.leases, ['short', 'default'] as const),
  durationMs: parseInteger('seconds') * 1_000,
  seed: parseInteger('seed'),
  nameFilters: flags.only,
  onFault: (record: FaultRecord) => console.log(`  ${record.name}, ${getDurationMs(record).toFixed()} ms`),
};
const stores = flags.store.map((store) =>
  parseChoice('--store', store, Object.keys(FIXTURES) as (keyof typeof FIXTURES)[]),
);

const rows = [];
for (const store of stores) {
  console.log(`\n${store}, ${options.leaseProfile} leases, seed ${options.seed}`);
  const history = await runFaultTest(FIXTURES[store], options);
  const result = checkInvariants(history);
  console.log({
    calls: history.outcomes,
    sqlLedgers: history.sqlLedgers,
    ticks: { ran: history.jobRuns.length, repeated: result.repeatedTickCount, missed: result.missedTickCount },
    lostUpdates: result.lostUpdates,
    takeoverTimesMs: formatTakeoverTimes(result),
  });
  for (const violation of sampleViolations(result.tolerated)) console.log(`Tolerated: ${violation}`);
  for (const violation of sampleViolations(result.violations)) console.error(violation);
  if (result.violations.length > 0) process.exitCode = 1;
  rows.push({ Store: store, Leases: options.leaseProfile, ...createTableRow(history, result) });
}

const headings = Object.keys(rows[0]);
console.log();
for (const cells of [headings, headings.map(() => '---'), ...rows.map(Object.values)]) {
  console.log(`| ${cells.map((cell) => cell.toLocaleString('en')).join(' | ')} |`);
}

function createTableRow({ faultPeriod, sections, faultRecords, outcomes }: History, result: CheckResult) {
  return {
    Seconds: Math.round(getDurationMs(faultPeriod) / 1_000),
    Sections: sections.length,
    Faults: faultRecords.length,
    Violations: result.violations.length,
    Overlaps: result.overlapCount,
    'Tokens out of order': result.staleTokenCount,
    'Lost locks': outcomes.lost ?? 0,
    'Longest block, s': (result.longestIdleMs / 1_000).toFixed(1),
    'Lost updates: fenced / not': `${result.lostUpdates.fenced} / ${result.lostUpdates.unfenced}`,
  };
}

function sampleViolations(violations: string[]): string[] {
  const counts: Record<string, number> = {};
  return violations.filter((text) => {
    const kind = text.replace(/[\d:]/g, '').slice(0, 20);
    return (counts[kind] = (counts[kind] ?? 0) + 1) <= MAX_SAMPLES_PER_KIND;
  });
}

function formatTakeoverTimes({ takeoverTimesMs }: CheckResult) {
  const formatQuantile = (quantile: number) =>
    takeoverTimesMs[Math.floor((takeoverTimesMs.length - 1) * quantile)]?.toFixed() ?? '-';
  return `${takeoverTimesMs.length} keys of killed holders, taken after ${formatQuantile(0.5)} ms (median), ${formatQuantile(1)} ms at most`;
}

function parseInteger(flag: 'seed' | 'seconds'): number {
  return /^\d+$/.test(flags[flag])
    ? Number(flags[flag])
    : exitWithUsageError(`--${flag} must be a non-negative integer, received "${flags[flag]}".`);
}

function parseChoice<Choice extends string>(flag: string, value: string, choices: readonly Choice[]): Choice {
  return (
    choices.find((choice) => choice === value) ??
    exitWithUsageError(`${flag} must be one of ${choices.join(', ')}, received "${value}".`)
  );
}

function exitWithUsageError(message: string): never {
  console.error(message);
  process.exit(2);
}
