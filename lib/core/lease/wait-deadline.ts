/** However short its `wait`, a caller gives the store this long to respond before it reports an outage. */
export const MIN_RESPONSE_TIMEOUT_MS = 500;

/** However short its `wait`, a caller waits up to this long for a store that says "retry later" or has a backlog. */
export const MAX_WAIT_EXTENSION_MS = 5_000;

/** The inputs of `computeWaitDeadline`. All times are values of `performance.now()`. */
export interface WaitState {
  /** The start of the call. */
  readonly startTime: number;
  /** The call's `wait` option. */
  readonly waitMs: number;
  /** When the call joined this key's queue. */
  readonly enqueueTime: number;
  /** The end of the store's last "retry later" period: `Infinity` during one, and `-Infinity` if there was none. */
  readonly retryLaterEndTime: number;
  /** The time from which the store's first response about the key is awaited, or `undefined` once it is known. */
  readonly firstResponseAwaitedSince: number | undefined;
}

/** Returns when a wait ends: after `waitMs`, extended by the time for which the store cannot say that the key is busy. */
export function computeWaitDeadline(state: WaitState): number {
  const { startTime, waitMs, enqueueTime, retryLaterEndTime, firstResponseAwaitedSince = -Infinity } = state;
  if (waitMs === Infinity) return Infinity;
  // The wait restarts after a "retry later" period, so that such a period is never reported as "busy".
  const extendedDeadline = Math.max(retryLaterEndTime + waitMs, firstResponseAwaitedSince + MIN_RESPONSE_TIMEOUT_MS);
  return Math.max(startTime + waitMs, Math.min(extendedDeadline, enqueueTime + MAX_WAIT_EXTENSION_MS));
}
