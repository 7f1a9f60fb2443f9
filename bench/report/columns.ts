import { type Implementation, IMPLEMENTATIONS } from '../implementations/index.js';
import type { Result, Row } from '../results.js';
import { median } from '../statistics.js';

/** The heading of each metric, with its unit after the comma. The keys are fields of saved results. */
export const HEADINGS = {
  rate: 'calls a second',
  gap: 'gap, ms',
  p50: 'median wait, ms',
  p99: 'p99 wait, ms',
  longest: 'longest wait, ms',
  requests: 'requests a call',
  serverCpu: 'server CPU a call, µs',
  clientCpu: 'Node CPU a call, µs',
  allRequests: 'requests in all',
  renewalRequests: 'requests while holding',
  requestRate: 'requests a second',
  heapEach: 'heap each, bytes',
  lost: 'locks lost',
  stall: 'longest stall, ms',
  holdingCpu: 'server CPU while holding, ms',
  timeEach: 'time each, µs',
  heapGrowth: 'heap growth, kB',
};

export type Column = keyof typeof HEADINGS;

/** What one round measured. */
export type Metrics = Partial<Record<Column, number>>;

/** Metrics that are aggregated by maximum, so that one bad round is visible. */
const WORST_OF_ROUNDS = new Set<Column>(['longest', 'lost', 'stall']);

const getRoundValues = ({ rounds }: Row, column: Column): number[] => rounds.map((round) => round[column] ?? NaN);

/** Aggregates a metric over the rounds of `row`: the median, or the maximum. */
export function getMetric(row: Row, column: Column): number {
  return WORST_OF_ROUNDS.has(column) ? Math.max(...getRoundValues(row, column)) : median(getRoundValues(row, column));
}

export function computeRatio(row: Row, other: Row, column: Column): number {
  return getMetric(row, column) / getMetric(other, column);
}

/** Half the range of the rounds, as a fraction of their median. */
export function computeSpread(row: Row, column: Column): number {
  const values = getRoundValues(row, column);
  return (Math.max(...values) - Math.min(...values)) / 2 / getMetric(row, column);
}

/** Returns the rows of `role` that did not fail. */
export function getRows({ rows }: Result, role: Implementation['role']): Row[] {
  return rows.filter((row) => !row.error && IMPLEMENTATIONS[row.contender].role === role);
}

export function sortBestFirst(rows: Row[], column: Column): Row[] {
  return rows.toSorted((a, b) => (getMetric(a, column) - getMetric(b, column)) * (column === 'rate' ? -1 : 1));
}

/** Returns the best peer in `column` at the row's size. It need not be the one with the best rate. */
export function findBestPeer(result: Result, { size }: Row, column: Column): Row | undefined {
  return sortBestFirst(getRows(result, 'peer'), column).find((peer) => peer.size === size);
}

export function formatNumber(value: number, digits = 3): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: digits });
}
