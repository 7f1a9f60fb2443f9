/** Returns the delay after `failureCount` consecutive failures: `initialDelayMs`, doubled each time up to `maxDelayMs`. */
export function computeBackoffMs(failureCount: number, initialDelayMs: number, maxDelayMs: number): number {
  return Math.min(initialDelayMs * 2 ** failureCount, maxDelayMs);
}
