import type { Span } from './worker/recorder.js';

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** Returns a function from a quantile (0 to 1) to its value among all `parts`. */
export function createPercentileFunction(parts: Float32Array[]): (quantile: number) => number {
  const values = new Float32Array(sum(parts.map((part) => part.length)));
  let offset = 0;
  for (const part of parts) {
    values.set(part, offset);
    offset += part.length;
  }
  values.sort();
  return (quantile) => values[Math.ceil(quantile * values.length) - 1];
}

/**
 * The mean gap between two bodies on one key, within `windowMs` of the first. Later gaps are excluded, because no other
 * caller uses the retry delays of a polling peer's last callers. Throws if two bodies overlap.
 */
export function computeMeanGapMs(spans: Span[], windowMs: number): number {
  const sortedSpans = spans.toSorted((a, b) => a[0] - b[0]);
  const gaps = sortedSpans.slice(1).map(([start], index) => ({ start, length: start - sortedSpans[index][1] }));
  const overlaps = gaps.filter(({ length }) => length < 0).length;
  if (overlaps > 0) throw new Error(`${overlaps} bodies started before the previous body had ended.`);
  const counted = gaps.filter(({ start }) => start < sortedSpans[0][0] + windowMs).map(({ length }) => length);
  return sum(counted) / counted.length;
}
