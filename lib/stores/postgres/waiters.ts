import { WAITER_HEARTBEAT_MS, type BusyResult } from '../../core/contract/store.js';
import { computeBackoffMs } from '../../util/backoff.js';
import type { PostgresClaim } from './claim.js';
import { MAX_HEARTBEAT_MS, STANDBY_WAITER_COUNT } from './sql/queue.js';
import type { BusyOutcome } from './sql/requests.js';

/** The poll interval of the first waiter: about the shortest time for which a busy process keeps a key. */
const MIN_POLL_INTERVAL_MS = 5;

/** A waiter's poll interval is at least this fraction of the time since its queue last advanced. */
const POLL_BACKOFF_FRACTION = 1 / 4;

/** Above this number of waiters in a process, heartbeats back off so that they cannot saturate the server. */
const BACKOFF_WAITER_COUNT = 500;

/** Schedules the repeated requests of this process's waiters. */
export class Waiters {
  /** The queued claims, by owner, for routing hints. */
  private readonly claims = new Map<string, PostgresClaim>();

  constructor(private readonly wake: (owner: string) => void) {}

  /** Whether the owner is in a queue, as far as is known here. */
  has(owner: string): boolean {
    return this.claims.has(owner);
  }

  /** The heartbeat interval of a waiter that cannot rely on notifications. */
  get heartbeatMs(): number {
    const doublings = Math.ceil(Math.log2(this.claims.size / BACKOFF_WAITER_COUNT));
    return computeBackoffMs(Math.max(doublings, 0), WAITER_HEARTBEAT_MS, MAX_HEARTBEAT_MS);
  }

  /** Creates a waiter's result. With `isPolling`, the interval is shortest at the head of an advancing queue. */
  createBusyResult(
    claim: PostgresClaim,
    { ahead, expiresIn }: BusyOutcome,
    heartbeatMs: number,
    isPolling: boolean,
  ): BusyResult {
    const now = performance.now();
    if (claim.queueIndex !== ahead) claim.queueIndexTime = now;
    claim.queueIndex = ahead;
    if (!claim.isDisposed) this.claims.set(claim.request.owner, claim);

    let retryAfterMs = ahead < STANDBY_WAITER_COUNT ? expiresIn : Infinity;
    if (isPolling && heartbeatMs === WAITER_HEARTBEAT_MS) {
      const delayMs = Math.max(
        MIN_POLL_INTERVAL_MS * (1 + Math.floor(ahead / claim.request.permits)),
        (now - claim.queueIndexTime) * POLL_BACKOFF_FRACTION,
      );
      retryAfterMs = Math.min(retryAfterMs, Math.ceil(delayMs));
    }
    return retryAfterMs < heartbeatMs ? { status: 'busy', retryAfterMs, heartbeatMs } : { status: 'busy', heartbeatMs };
  }

  /** Wakes a waiter in `ms` at the latest, unless it has left the queue by then. */
  scheduleWake(owner: string, ms: number): void {
    const wakeTime = performance.now() + ms;
    const claim = this.claims.get(owner);
    if (!claim || claim.wakeTime <= wakeTime) return;
    clearTimeout(claim.wakeTimer);
    claim.wakeTime = wakeTime;
    claim.wakeTimer = setTimeout(() => {
      claim.wakeTime = Infinity;
      this.wake(owner);
    }, ms + 1).unref();
  }

  /** Forgets an owner that was granted its key or has given up. */
  remove(owner: string): void {
    const claim = this.claims.get(owner);
    if (!claim) return;
    this.claims.delete(owner);
    clearTimeout(claim.wakeTimer);
    claim.wakeTime = Infinity;
  }

  /** Stops all timers. */
  close(): void {
    for (const owner of this.claims.keys()) this.remove(owner);
  }
}
