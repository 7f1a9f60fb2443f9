import type { Period } from './history.js';

export const getDurationMs = ({ startTime, endTime }: Period) => endTime - startTime;

/** Returns the periods of `range` that `parts` do not cover, in ascending order. */
export function findGaps(range: Period, parts: Period[]): Period[] {
  const gaps: Period[] = [];
  let startTime = range.startTime;
  for (const part of [
    ...parts.toSorted((a, b) => a.startTime - b.startTime),
    { startTime: range.endTime, endTime: range.endTime },
  ]) {
    const endTime = Math.min(part.startTime, range.endTime);
    if (endTime > startTime) gaps.push({ startTime, endTime });
    startTime = Math.max(startTime, part.endTime);
  }
  return gaps;
}

/** Returns the contiguous periods of `range` that `parts` cover. */
export function findCoveredPeriods(range: Period, parts: Period[]): Period[] {
  return findGaps(range, findGaps(range, parts));
}
