const MAX_POLL_INTERVAL_MS = 1_000;

/** A callback for `setInterval`, and its period. */
export type IntervalTimer = [callback: (this: NodeJS.Timeout | undefined) => void, periodMs: number];

/**
 * Returns a timer that calls `run` at each multiple of `intervalMs` since 1970. `setInterval` drifts, so it only sets a
 * timeout for the next multiple. The app can still clear it like any interval.
 */
export function createAlignedTimer(intervalMs: number, run: (tick: number) => unknown): IntervalTimer {
  const periodMs = Math.min(intervalMs / 2, MAX_POLL_INTERVAL_MS);
  let lastTick = Math.floor(Date.now() / intervalMs) * intervalMs;
  function poll(this: NodeJS.Timeout | undefined): void {
    const now = Date.now();
    // After a stall, only the latest of the past ticks is run.
    let tick = Math.max(lastTick + intervalMs, Math.floor(now / intervalMs) * intervalMs);
    for (; tick <= now + 1.5 * periodMs; tick += intervalMs) {
      const runUnlessCleared = (dueTick: number): unknown => Reflect.get(this ?? {}, '_destroyed') || run(dueTick);
      // A timer can fire a millisecond early.
      setTimeout(runUnlessCleared, Math.max(0, tick - now) + 1, (lastTick = tick)).unref();
    }
  }
  return [poll, periodMs];
}
