// The saved results, in build/bench/results.json. The field names of `Row` and `Result` are its format.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ImplementationName } from './implementations/index.js';
import { OUTPUT_DIRECTORY } from './prepare.js';
import type { Metrics } from './report/columns.js';
import type { Scenario } from './scenario.js';
import { SCENARIOS } from './scenarios.js';

const RESULTS_FILE = join(OUTPUT_DIRECTORY, 'results.json');

/** One implementation at one size. */
export interface Row {
  /** The implementation's name. */
  contender: ImplementationName;
  size: number;
  rounds: Metrics[];
  /** The error that invalidated this row. */
  error?: string;
}

/** One run of one scenario. */
export interface Result {
  name: string;
  rounds: number;
  seconds: number;
  rows: Row[];
  machine: string;
  node: string;
  server: string;
  /** The versions of the packages, by name. */
  versions: Record<string, string>;
}

export function getScenario({ name }: Result): Scenario {
  return SCENARIOS.find((scenario) => scenario.name === name)!;
}

/** In the order of the scenarios. */
export function readSavedResults(): Result[] {
  const saved = existsSync(RESULTS_FILE) ? (JSON.parse(readFileSync(RESULTS_FILE, 'utf8')) as Result[]) : [];
  return SCENARIOS.flatMap((scenario) => saved.filter(({ name }) => name === scenario.name));
}

/** Replaces the scenario's earlier result as a whole, because ratios hold only within one run. */
export function saveResult(result: Result): void {
  const otherResults = readSavedResults().filter(({ name }) => name !== result.name);
  writeFileSync(RESULTS_FILE, JSON.stringify([...otherResults, result], null, 1));
}
