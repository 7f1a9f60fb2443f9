// Usage: npm run bench -- --help
import { mkdirSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { join, relative } from 'node:path';
import { readArguments } from './arguments.js';
import { type ImplementationName, IMPLEMENTATIONS } from './implementations/index.js';
import { runScenario } from './run-scenario.js';
import {
  buildBenchmark,
  installPreviousRelease,
  OUTPUT_DIRECTORY,
  ROOT_DIRECTORY,
  getPackageVersion,
} from './prepare.js';
import { writePage } from './report/page.js';
import { formatResultSection, formatTargetTable } from './report/tables.js';
import { readSavedResults, type Result, saveResult } from './results.js';
import type { Scenario } from './scenario.js';

const options = readArguments();
const results = options.saved
  ? readSavedResults().filter(({ name }) => options.scenarios.some((item) => item.name === name))
  : await runAllScenarios();

if (options.saved) for (const result of results) console.log(formatResultSection(result));
console.log(formatTargetTable(results));
if (options.write) await writePage(readSavedResults());

async function runAllScenarios(): Promise<Result[]> {
  mkdirSync(OUTPUT_DIRECTORY, { recursive: true });
  if (options.build) buildBenchmark();
  if (options.scenarios.flatMap(selectImplementations).some((name) => IMPLEMENTATIONS[name].isPreviousRelease))
    await installPreviousRelease();

  const finished: Result[] = [];
  for (const scenario of options.scenarios) {
    try {
      if (selectImplementations(scenario).length === 0)
        console.log(`${scenario.name}: none of the selected implementations runs in it.\n`);
      else finished.push(await runAndReport(applyOptions(scenario)));
    } catch (error) {
      // An unavailable server must not abort the other scenarios.
      console.error(`${scenario.name} did not run: ${String(error)}\n`);
      process.exitCode = 1;
    }
  }
  console.log(`Took ${Math.round(process.uptime())} s. Output is in ${relative(ROOT_DIRECTORY, OUTPUT_DIRECTORY)}/.\n`);
  return finished;
}

async function runAndReport(scenario: Scenario): Promise<Result> {
  const { name, rounds, seconds } = scenario;
  const implementations = selectImplementations(scenario);
  const profilePathPrefix = options.profile ? join(OUTPUT_DIRECTORY, name) : undefined;
  const outcome = await runScenario(scenario, { implementations, profilePathPrefix });

  const packages = [
    '@nestjs/core',
    'ioredis',
    ...implementations.flatMap((contender) => IMPLEMENTATIONS[contender].package ?? []),
  ];
  const result: Result = {
    ...{ name, rounds, seconds, node: process.versions.node, ...outcome },
    machine: `${availableParallelism()} cores of ${cpus()[0].model}`,
    versions: Object.fromEntries(packages.map((item) => [item, getPackageVersion(item)])),
  };
  console.log(formatResultSection(result));
  if (options.save) saveResult(result);
  if (result.rows.some(({ contender, error }) => error && IMPLEMENTATIONS[contender].role === 'ours'))
    process.exitCode = 1;
  return result;
}

/** With `--only`, release 0.2.0 can run in any scenario. */
function selectImplementations({ implementations, extraImplementations }: Scenario): ImplementationName[] {
  const allImplementations = [...new Set([...implementations, ...extraImplementations])];
  const canRun = (name: ImplementationName): boolean =>
    allImplementations.includes(name) || IMPLEMENTATIONS[name].isPreviousRelease !== undefined;
  return options.only?.filter(canRun) ?? (options.all ? allImplementations : implementations);
}

/** Returns `scenario` with the command line's durations and peer settings. */
function applyOptions(scenario: Scenario): Scenario {
  const factor = options.seconds && scenario.seconds ? options.seconds / scenario.seconds : 1;
  return {
    ...scenario,
    load: { ...scenario.load, ...options.peerSettings },
    rounds: options.rounds ?? scenario.rounds,
    seconds: scenario.seconds && (options.seconds ?? scenario.seconds),
    warmUpSeconds: scenario.warmUpSeconds * factor,
  };
}
