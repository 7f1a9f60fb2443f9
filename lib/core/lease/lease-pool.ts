import { ChurnMap } from '../../util/churn-map.js';
import { CallbackTask } from '../../util/timer-queue.js';
import type { ClaimClient } from '../client/claim-client.js';
import { createShutdownError, StoreClient } from '../client/store-client.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { DirectGrant, Grant, LockStore } from '../contract/store.js';
import type { Acquirer } from './acquirer.js';
import { HintRouter } from './hint-router.js';
import { KeyQueue, type QueueRegistry } from './key-queue.js';
import type { Lease } from './lease.js';
import type { BusyKey, LeaseRequester, WaitResult } from './waiter.js';

/** A key counts as briefly held if its last local lease ended within this time. */
const BRIEF_HOLD_MS = 250;
const MAX_BRIEFLY_HELD_KEYS = 1_000;

/** A direct grant is accepted only if at least this much time remains to confirm it. */
const MIN_CONFIRMATION_TIME_MS = 250;

/** The entry point of the lease layer: the key queues and leases of one app on one store. */
export class LeasePool implements QueueRegistry {
  readonly client: StoreClient;
  readonly hints = new HintRouter<Acquirer>();
  waiterCount = 0;
  /** True once shutdown has given up a lease under which work may still be running. */
  hasAbandonedLeases = false;
  private readonly queuesByKey = new ChurnMap<string, KeyQueue>();
  private readonly brieflyHeldKeys = new Set<string>();

  constructor(store: LockStore, runtime: LockRuntime) {
    this.client = new StoreClient(store, runtime, {
      wake: (owner, grant) => this.wakeAcquirers(owner, grant),
      recheck: (owner) => this.recheckLeases(owner),
    });
  }

  /** Gives `requester` a reference to a lease on `key`: within its `wait`, or in one attempt if that is 0. */
  acquire(key: string, requester: LeaseRequester, now: number): WaitResult {
    // A single attempt always goes to the store, because only the store can distinguish "busy" from "down".
    const queue = requester.options.wait > 0 ? this.getOrCreateQueue(key) : this.createQueue(key, true);
    return new Promise((resolve, reject) => queue.enqueue(requester, now, resolve, reject));
  }

  /**
   * Makes one attempt for each key, in one round trip.
   *
   * @returns The lowest busy key, after all attempts have ended.
   */
  tryAcquireAll(keys: readonly string[], requester: LeaseRequester): WaitResult {
    const now = performance.now();
    return new Promise((resolve, reject) => {
      let pendingCount = keys.length;
      let lowestBusyKey: BusyKey | undefined;
      let failure: { error: unknown } | undefined;
      const onResult = (busyKey: BusyKey | undefined): void => {
        if (busyKey && (!lowestBusyKey || busyKey.key < lowestBusyKey.key)) lowestBusyKey = busyKey;
        if (--pendingCount > 0) return;
        if (failure) reject(failure.error);
        else resolve(lowestBusyKey);
      };
      const onError = (error: unknown): void => {
        failure ??= { error };
        onResult(undefined);
      };
      for (const key of keys) this.createQueue(key, true).enqueue(requester, now, onResult, onError);
    });
  }

  /** Gives `requester` a lease for a `grant` that was obtained outside the key's queue, at `requestTime`. */
  adoptGrant(claim: ClaimClient, grant: Grant, requestTime: number, requester: LeaseRequester): void {
    const queue = this.getOrCreateQueue(claim.key);
    queue.addLease(claim, requester.options, { ...grant, tokenCount: 1 }, requestTime, performance.now(), requester);
    queue.updateAcquirers();
  }

  /** Returns the queue of `key`, if a local caller holds the key or waits for it. */
  findQueue(key: string): KeyQueue | undefined {
    return this.queuesByKey.get(key);
  }

  /** Returns the active leases. */
  getLeases(): Lease[] {
    return this.queuesByKey.values().flatMap((queue) => queue.leases.toArray());
  }

  /** Renews the lease of `owner`, or every lease. It runs from a timer, after any grant that has already arrived. */
  recheckLeases(owner?: string): void {
    const renewLeases = (): void => {
      const now = performance.now();
      for (const lease of this.getLeases()) {
        if (owner === undefined || lease.claim.owner === owner) lease.scheduleRenewal(now);
      }
    };
    if (!this.client.isClosed) this.client.runtime.timers.schedule(new CallbackTask(renewLeases), performance.now());
  }

  /**
   * Rejects the waiters that started at or before `cutoffTime`.
   *
   * @returns True if there were any waiters.
   */
  rejectWaiters(cutoffTime: number = Infinity): boolean {
    const error = createShutdownError();
    const waiters = this.queuesByKey.values().flatMap((queue) => queue.waiters.toArray());
    // In reverse order, so that no waiter reaches the front and sends a request.
    for (const waiter of waiters.reverse()) if (waiter.requester.startTime <= cutoffTime) waiter.fail(error);
    return waiters.length > 0;
  }

  /** Rejects the waiters, and marks as lost the leases, that started at or before `cutoffTime`. */
  abandon(cutoffTime: number = Infinity): void {
    this.rejectWaiters(cutoffTime);
    for (const lease of this.getLeases()) {
      if (lease.grantTime > cutoffTime) continue;
      this.hasAbandonedLeases = true;
      lease.markLost('the app shut down before the work ended');
    }
  }

  registerQueue(attempt: KeyQueue): KeyQueue {
    const queue = this.queuesByKey.get(attempt.key);
    if (queue) return queue;
    attempt.isSingleAttempt = false;
    this.queuesByKey.set(attempt.key, attempt);
    return attempt;
  }

  removeQueue(queue: KeyQueue): void {
    if (!queue.isSingleAttempt) this.queuesByKey.delete(queue.key);
    this.client.pending.decrement();
  }

  recordHoldTime(key: string, holdTimeMs: number): void {
    if (this.brieflyHeldKeys.size === MAX_BRIEFLY_HELD_KEYS) this.brieflyHeldKeys.clear();
    if (holdTimeMs < BRIEF_HOLD_MS) this.brieflyHeldKeys.add(key);
    else this.brieflyHeldKeys.delete(key);
  }

  /**
   * Accepting a direct grant saves a round trip, which matters only between brief sections. For any other key the
   * acquirer sends a request, and so starts with a full lease. So does one with a `minHold`, which must be stored first.
   */
  private wakeAcquirers(owner?: string, grant?: DirectGrant): void {
    if (owner === undefined) return this.hints.routeToAll().forEach((acquirer) => acquirer.wake());
    const acquirer = this.hints.routeToOwner(owner);
    if (!acquirer) return;
    const now = performance.now();
    const isConfirmable = grant !== undefined && now + MIN_CONFIRMATION_TIME_MS < (grant.confirmationDeadline ?? 0);
    if (isConfirmable && acquirer.options.minHold === 0 && this.brieflyHeldKeys.has(acquirer.claim.key)) {
      acquirer.acceptGrant(grant, undefined, now);
    } else {
      acquirer.wake();
    }
  }

  private getOrCreateQueue(key: string): KeyQueue {
    let queue = this.queuesByKey.get(key);
    if (!queue) this.queuesByKey.set(key, (queue = this.createQueue(key, false)));
    return queue;
  }

  private createQueue(key: string, isSingleAttempt: boolean): KeyQueue {
    this.client.pending.increment();
    return new KeyQueue(this, key, isSingleAttempt);
  }
}
