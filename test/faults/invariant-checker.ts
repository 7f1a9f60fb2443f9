import type { History, Period, Section, LedgerTotals } from './history.js';
import { findCoveredPeriods, findGaps, getDurationMs } from './periods.js';
import { JOB_INTERVAL_MS } from './protocol.js';

/** The Redis store's grace period after data loss (1,200 ms), minus the time to reconnect and restore a lease. */
const GRACE_PERIOD_MS = 1_200 - 300;

/** The period in which a section passed `assertHeld()`, for one of its keys. */
interface HoldInterval extends Section {
  key: string;
  token: number;
  endTime: number;
}

interface Violation {
  rule:
    | 'two holders'
    | 'more holders than permits'
    | 'a writer concurrent with a reader'
    | 'a non-increasing token'
    | 'a holder during a transfer';
  interval: HoldInterval;
  conflicts: HoldInterval[];
}

/** A period in which a requested key had no running section and no fault was active. */
interface IdlePeriod extends Period {
  key: string;
}

export interface CheckResult {
  /** Empty if the run passed. */
  violations: string[];
  /** The violations whose older holder was isolated for the whole grace period after data loss. */
  tolerated: string[];
  lostUpdates: Record<keyof History['ledgers'], number>;
  /** This count and `staleTokenCount` include the tolerated violations. */
  overlapCount: number;
  staleTokenCount: number;
  /** The ticks of the scheduled job between its first and its last run that ran again, or never. */
  repeatedTickCount: number;
  missedTickCount: number;
  /** The longest `IdlePeriod` of any key. */
  longestIdleMs: number;
  /** The time from each crash of an exclusive holder to the next section on its key, in ascending order. */
  takeoverTimesMs: number[];
}

/** Checks mutual exclusion, token order, liveness and cleanup in `history`. */
export function checkInvariants(history: History): CheckResult {
  const sections = groupSectionsByKey(history.sections);
  const intervalsByKey = Array.from(sections, ([key, keySections]) => getHoldIntervals(key, keySections));
  const overlapping = intervalsByKey.flatMap(findOverlaps);
  const stale = intervalsByKey.flatMap(findStaleTokens);
  const idlePeriods = Array.from(sections, ([key, keySections]) => findLongestIdlePeriod(key, keySections, history));
  const { fenced, asserted, unfenced } = history.ledgers;
  const runsByTick = Map.groupBy(history.jobRuns, ({ tick }) => tick);
  const repeatedRuns = [...runsByTick.values()].filter((runs) => runs.length > 1);
  const ticks = [...runsByTick.keys()];
  const tolerated = new Set([...overlapping, ...stale].filter((violation) => hasMissedGracePeriod(violation, history)));
  const violations = [...overlapping, ...stale, ...intervalsByKey.flatMap(findTransferViolations)].filter(
    (item) => !tolerated.has(item),
  );

  return {
    violations: [
      ...(countLostUpdates(fenced) === 0 ? [] : [`${countLostUpdates(fenced)} lost updates on the fenced ledger`]),
      ...Object.entries(history.sqlLedgers)
        .filter(([, totals]) => countLostUpdates(totals) !== 0)
        .map(([server, totals]) => `${countLostUpdates(totals)} lost updates on the ledger in ${server}`),
      ...repeatedRuns
        .filter((runs) => !hasDataLossBetween(runs, history))
        .map(([{ tick }]) => `The tick ${tick} ran twice`),
      ...history.incidents,
      ...history.leakedEntries.map((name) => `Leaked entry: ${JSON.stringify(name)}`),
      ...intervalsByKey.flatMap(findRepeatedTokens),
      ...violations.map((violation) => formatViolation(violation, history)),
      ...idlePeriods
        .filter((idlePeriod) => getDurationMs(idlePeriod) > history.maxIdleMs)
        .map((idlePeriod) => formatIdlePeriod(idlePeriod, history)),
    ],
    tolerated: Array.from(tolerated, (violation) => formatViolation(violation, history)),
    lostUpdates: {
      fenced: countLostUpdates(fenced),
      asserted: countLostUpdates(asserted),
      unfenced: countLostUpdates(unfenced),
    },
    overlapCount: overlapping.length,
    staleTokenCount: stale.length,
    repeatedTickCount: repeatedRuns.length,
    missedTickCount: ticks.length && (Math.max(...ticks) - Math.min(...ticks)) / JOB_INTERVAL_MS + 1 - ticks.length,
    longestIdleMs: Math.max(0, ...idlePeriods.map(getDurationMs)),
    takeoverTimesMs: intervalsByKey.flatMap(getTakeoverTimesMs).sort((a, b) => a - b),
  };
}

const countLostUpdates = ({ accepted, sum }: Omit<LedgerTotals, 'rejected'>) => accepted - sum;

/** A tick's key is restored only by its winner, which a fault may have killed or isolated. */
function hasDataLossBetween([first, second]: History['jobRuns'], { faultRecords }: History): boolean {
  return faultRecords.some(
    ({ canLoseData, startTime, endTime }) => canLoseData && startTime < second.time && endTime > first.time,
  );
}

/** Returns each key's sections, sorted by `startTime`. */
function groupSectionsByKey(sections: Section[]): Map<string, Section[]> {
  const groups = new Map<string, Section[]>();
  for (const section of sections.toSorted((a, b) => a.startTime - b.startTime)) {
    for (const key in section.tokens) {
      groups.getOrInsert(key, []).push(section);
    }
  }
  return groups;
}

function getHoldIntervals(key: string, sections: Section[]): HoldInterval[] {
  return sections.flatMap(({ endTime, ...section }) =>
    endTime === undefined ? [] : { ...section, key, token: section.tokens[key], endTime },
  );
}

function findOverlaps(intervals: HoldInterval[]): Violation[] {
  let holders: HoldInterval[] = [];
  return intervals.flatMap((interval) => {
    const conflicts = holders.filter(({ endTime }) => endTime > interval.startTime);
    holders = [...conflicts, interval];
    const { capacity } = interval;
    const otherModeHolders = conflicts.filter((other) => (other.capacity === 'shared') !== (capacity === 'shared'));
    if (otherModeHolders.length > 0)
      return { rule: 'a writer concurrent with a reader', interval, conflicts: otherModeHolders };
    if (capacity === 'shared' || conflicts.length < capacity) return [];
    return { rule: capacity === 1 ? 'two holders' : 'more holders than permits', interval, conflicts };
  });
}

/** An exclusive token must exceed all earlier tokens; a shared or semaphore token, all earlier exclusive ones. */
function findStaleTokens(intervals: HoldInterval[]): Violation[] {
  let highest: HoldInterval | undefined;
  let highestExclusive: HoldInterval | undefined;
  return intervals.flatMap((interval) => {
    const conflict = interval.capacity === 1 ? highest : highestExclusive;
    if (interval.token > (highest?.token ?? -1)) highest = interval;
    if (interval.capacity === 1 && interval.token > (highestExclusive?.token ?? -1)) highestExclusive = interval;
    return conflict && interval.token <= conflict.token
      ? { rule: 'a non-increasing token', interval, conflicts: [conflict] }
      : [];
  });
}

/** Finds grants between `transfer()` and `resume()`, including a second `resume()` of one ticket. */
function findTransferViolations(intervals: HoldInterval[]): Violation[] {
  const byToken = intervals.toSorted((a, b) => a.token - b.token);
  return byToken.flatMap((interval, index) => {
    const previous = byToken[index - 1];
    const isViolation = interval.transferredToken !== undefined && previous?.token > interval.transferredToken;
    return isViolation ? { rule: 'a holder during a transfer', interval, conflicts: [previous] } : [];
  });
}

/** A repeated token defeats fencing, so it is never tolerated. */
function findRepeatedTokens(intervals: HoldInterval[]): string[] {
  const repeatCount = intervals.length - new Set(intervals.map(({ token }) => token)).size;
  return repeatCount === 0 ? [] : [`${repeatCount} repeated tokens on ${intervals[0].key}`];
}

/** True if a server lost data while an older holder was isolated for the whole grace period. */
function hasMissedGracePeriod({ interval, conflicts }: Violation, { faultRecords }: History): boolean {
  const [newest, ...older] = [interval, ...conflicts].sort((a, b) => b.token - a.token);
  return older.some((holder) => {
    const isolations = faultRecords.filter(({ isolatedWorkers }) => isolatedWorkers.includes(holder.worker));
    // An isolated worker can receive a grant long after the store issued it.
    const heldSince = findCoveredPeriods({ startTime: 0, endTime: holder.startTime }, isolations).at(-1);
    const since =
      heldSince && heldSince.endTime > holder.startTime - GRACE_PERIOD_MS ? heldSince.startTime : holder.startTime;
    return faultRecords
      .filter(({ canLoseData, endTime }) => canLoseData && endTime > since)
      .flatMap((loss) => findCoveredPeriods({ startTime: loss.startTime, endTime: newest.startTime }, isolations))
      .some((isolation) => getDurationMs(isolation) >= GRACE_PERIOD_MS);
  });
}

function findLongestIdlePeriod(key: string, sections: Section[], { faultPeriod, faultRecords }: History): IdlePeriod {
  const bodies = sections.map(({ startTime, endedAt, crashedAt }) => ({
    startTime,
    endTime: endedAt ?? crashedAt ?? Infinity,
  }));
  const gaps = findGaps(faultPeriod, [...bodies, ...faultRecords]);
  return { key, ...gaps.reduce((a, b) => (getDurationMs(b) > getDurationMs(a) ? b : a), { startTime: 0, endTime: 0 }) };
}

function getTakeoverTimesMs(intervals: HoldInterval[]): number[] {
  return intervals.flatMap(({ capacity, crashedAt }, index) => {
    const next = intervals[index + 1];
    return capacity === 1 && crashedAt !== undefined && next?.startTime > crashedAt ? next.startTime - crashedAt : [];
  });
}

function formatViolation({ rule, interval, conflicts }: Violation, history: History): string {
  const formatHolder = (item: HoldInterval) =>
    `worker ${item.worker} (token ${item.token}, ${formatRelativePeriod(item, interval.startTime)})`;
  return `${interval.key}: ${rule}: ${formatHolder(interval)} after ${conflicts.map(formatHolder).join(', ')}. ${formatRecentFaults(interval.startTime, history)}`;
}

function formatIdlePeriod(idlePeriod: IdlePeriod, history: History): string {
  return `${idlePeriod.key}: blocked for ${getDurationMs(idlePeriod).toFixed()} ms. ${formatRecentFaults(idlePeriod.startTime, history)}`;
}

function formatRecentFaults(time: number, { faultRecords }: History): string {
  const recent = faultRecords.filter(({ startTime, endTime }) => startTime <= time && time < endTime + 6_000);
  const formatWorkers = (workers: number[]) => (workers.length > 0 ? `, workers ${workers.join(' ')}` : '');
  return `Faults: ${recent.map((item) => `${item.name} (${formatRelativePeriod(item, time)}${formatWorkers(item.isolatedWorkers)})`).join(', ') || 'none'}`;
}

function formatRelativePeriod({ startTime, endTime }: Period, origin: number): string {
  return `${(startTime - origin).toFixed(1)} to ${(endTime - origin).toFixed(1)} ms`;
}
