import { CallbackTask } from '../../util/timer-queue.js';
import { createShutdownError } from '../client/store-client.js';
import type { Section } from '../context/section.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { LeasePool } from '../lease/lease-pool.js';
import { MIN_RESPONSE_TIMEOUT_MS } from '../lease/wait-deadline.js';

/** The two phases in which an app stops granting locks. */
export class Shutdown {
  private graceTimeout?: CallbackTask;
  private closeTime = Infinity;
  private closing?: Promise<void>;

  constructor(
    private readonly pool: LeasePool,
    private readonly runtime: LockRuntime,
  ) {}

  /** True from the start of the second phase. */
  get isClosing(): boolean {
    return this.closing !== undefined;
  }

  /** @throws {LockStoreError} If the app is closing, unless the call is part of work that it accepted earlier. */
  assertAdmitted(parentSection: Section | undefined): void {
    if (!this.closing || parentSection?.getChain().some((section) => section.wasAcceptedBefore(this.closeTime))) return;
    throw createShutdownError();
  }

  /**
   * The first phase, in which locks are still granted. Work that has already started gets `shutdownGrace`, so that a
   * section which never ends cannot keep its request, and with it the server, open.
   */
  begin(): void {
    if (this.graceTimeout || this.closing) return;
    const now = performance.now();
    this.graceTimeout = new CallbackTask(() => this.pool.abandon(now));
    this.runtime.timers.schedule(this.graceTimeout, now + this.runtime.settings.shutdownGrace);
  }

  /** The second phase: rejects new calls, lets accepted ones finish within `shutdownGrace`, and closes the store. */
  close(): Promise<void> {
    if (this.graceTimeout) this.runtime.timers.cancel(this.graceTimeout);
    this.closeTime = Math.min(this.closeTime, performance.now());
    return (this.closing ??= this.drain());
  }

  private async drain(): Promise<void> {
    const { pool } = this;
    const { client } = pool;
    const { timers, settings, reporter } = this.runtime;
    await timers.waitAtMost(settings.shutdownGrace, client.pending.waitUntilIdle());
    // A rejected waiter still has to leave the store's queue, and to release the keys that it has acquired.
    if (pool.rejectWaiters()) await timers.waitAtMost(MIN_RESPONSE_TIMEOUT_MS, client.pending.waitUntilIdle());
    // The store closes first, so that no abort listener can release a lock under running work.
    const storeClosed = client.close(pool.hasAbandonedLeases || pool.getLeases().length > 0);
    pool.abandon();
    // Only timeouts and retries remain. They would keep the process alive, and let a late grant start a body.
    timers.flush();
    await storeClosed;
    reporter.close();
  }
}
