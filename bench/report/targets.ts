import { getLabel } from '../implementations/index.js';
import type { Result, Row } from '../results.js';
import { findBestPeer, type Column, getMetric, formatNumber, HEADINGS, computeRatio, getRows } from './columns.js';

export interface TargetResult {
  text: string;
  outcome: 'met' | '**missed**' | 'out of reach';
  /** The label of the implementation that the metric was compared with. */
  baselineLabel?: string;
}

export interface Target {
  goal: string;
  /** Evaluates one implementation's rows, in ascending size. Returns undefined if there is no baseline row. */
  evaluate(ownRows: Row[], result: Result): TargetResult | undefined;
}

const getOutcome = (isMet: boolean): TargetResult['outcome'] => (isMet ? 'met' : '**missed**');

/** `bound` is a lower bound for `rate`, and an upper bound for every other column. */
function createRatioTarget(
  column: Column,
  bound: number,
  basis: string,
  findBasis: (ownRows: Row[], result: Result) => Row | undefined,
): Target {
  return {
    goal: `${HEADINGS[column]}: ${column === 'rate' ? '≥' : '≤'} ${formatNumber(bound)}× ${basis}`,
    evaluate(ownRows, result) {
      const other = findBasis(ownRows, result);
      if (!other) return undefined;
      const ratio = computeRatio(ownRows.at(-1)!, other, column);
      const outcome = getOutcome(column === 'rate' ? ratio >= bound : ratio <= bound);
      return {
        text: `${formatNumber(ratio)}×`,
        outcome,
        baselineLabel: ownRows.includes(other) ? undefined : getLabel(other.contender),
      };
    },
  };
}

export function compareToBestPeer(column: Column, bound: number): Target {
  return createRatioTarget(column, bound, 'the best peer', ([row], result) => findBestPeer(result, row, column));
}

export function compareToSmallerSize(column: Column, bound: number): Target {
  return createRatioTarget(column, bound, 'that at the smaller size', ([smaller]) => smaller);
}

export function compareToPreviousRelease(column: Column, bound: number): Target {
  return createRatioTarget(column, bound, 'release 0.2.0', ([{ contender }], result) =>
    getRows(result, 'reference').find((row) => row.contender === `${contender}-0.2.0`),
  );
}

/** The body without a lock bounds every lock on one key, so a target that it misses too is unreachable. */
export function limitByNoLockBaseline(target: Target): Target {
  return {
    goal: `${target.goal}, if the body allows`,
    evaluate(ownRows, result) {
      const targetResult = target.evaluate(ownRows, result);
      const noLockRows = getRows(result, 'reference').filter(({ contender }) => contender === 'no-lock');
      const ceiling = noLockRows.length > 0 ? target.evaluate(noLockRows, result) : undefined;
      if (!targetResult || !ceiling || targetResult.outcome === 'met') return targetResult;
      const outcome = ceiling.outcome === 'met' ? targetResult.outcome : 'out of reach';
      return { ...targetResult, text: `${targetResult.text} (no lock: ${ceiling.text})`, outcome };
    },
  };
}

export function requireAtMost(column: Column, bound: number): Target {
  return {
    goal: `${HEADINGS[column]}: ≤ ${formatNumber(bound)}`,
    evaluate(ownRows) {
      const worst = Math.max(...ownRows.map((row) => getMetric(row, column)));
      return { text: formatNumber(worst), outcome: getOutcome(worst <= bound) };
    },
  };
}
