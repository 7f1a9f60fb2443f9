import type { TimerQueue } from '../../util/timer-queue.js';

/** The first checks follow 4, 16 and 64 microtasks: an `await` normally reaches a call within a few. */
const MICROTASK_FACTOR = 4;
export const MICROTASK_CHECK_COUNT = 3;

/** Later checks follow a fraction of the time waited so far, within these bounds. */
const DELAY_FRACTION = 1 / 4;
const MIN_DELAY_MS = 1;
const MAX_DELAY_MS = 1_000;

/** The backoff between checks of which sections await a call. */
export class CheckSchedule {
  constructor(
    private readonly timers: TimerQueue,
    private readonly startTime: number,
  ) {}

  get elapsedMs(): number {
    return performance.now() - this.startTime;
  }

  /** Resolves when the check with the 1-based `checkNumber`, at most `MICROTASK_CHECK_COUNT`, is due. */
  async waitForMicrotaskCheck(checkNumber: number): Promise<void> {
    for (let count = 1; count < MICROTASK_FACTOR ** checkNumber; count++) await Promise.resolve();
  }

  /** Resolves when the next timed check is due, or when `signal` aborts. */
  waitForTimedCheck(signal?: AbortSignal): Promise<void> {
    return this.timers.sleep(Math.min(Math.max(this.elapsedMs * DELAY_FRACTION, MIN_DELAY_MS), MAX_DELAY_MS), signal);
  }
}
