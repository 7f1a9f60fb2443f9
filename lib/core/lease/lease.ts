import { LockStoreError } from '../../errors.js';
import { LinkedList, type ListNode } from '../../util/linked-list.js';
import type { Task } from '../../util/timer-queue.js';
import { type ClaimClient, computeMinHoldMs } from '../client/claim-client.js';
import type { StoreError } from '../client/store-client.js';
import { isSameClaim, type ResolvedOptions } from '../contract/options.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { DirectGrant } from '../contract/store.js';

/**
 * For a short time slice after its grant, a lease is handed from one local caller to the next without a store request.
 * The first few handoffs get a longer slice, for slow bodies. It is limited because every waiting process must wait for
 * the slice of every other.
 */
const SHORT_SLICE_MS = 5;
const LONG_SLICE_MS = 35;
const MAX_HANDOFFS_IN_LONG_SLICE = 3;

const MAX_RENEWAL_RETRY_DELAY_MS = 1_000;

/** A lease that has waiters is logged after this multiple of its `ttl`. */
const LONG_HOLD_TTL_FACTOR = 5;

type LeaseState =
  /** Granted directly. The store drops it within about a second unless the first renewal arrives. */
  | 'unconfirmed'
  | 'held'
  /** No longer renewed. Its key is left to expire until the last holder releases it. */
  | 'lost'
  | 'released';

/** The owner of a `LeaseReference`. */
export interface LeaseHolder {
  /** True if a long hold is expected, and so not logged. */
  readonly isLongLived?: boolean;
  onLeaseLost(): void;
}

/** The queue of local callers for a lease's key. */
export interface LeaseQueue {
  /** The number of local waiters that the store does not know of. */
  readonly localWaiterCount: number;
  /** @returns True if the next local waiter has taken `lease`. */
  tryHandOff(lease: Lease, now: number): boolean;
  removeLease(lease: Lease): void;
}

/** Returns the time until which a lease requested at `requestTime` is certainly valid, with a margin for clock drift. */
export function computeLeaseDeadline(requestTime: number, ttlMs: number): number {
  return requestTime + Math.max(0.9 * ttlMs, 0.99 * ttlMs - 100);
}

/** A counted reference to a lease. The lease is released with its last reference. */
export class LeaseReference implements ListNode<LeaseReference> {
  previous?: LeaseReference;
  next?: LeaseReference;
  /** A copy, because the lease's token advances on each handoff. */
  readonly token: number;

  constructor(
    readonly lease: Lease,
    readonly holder: LeaseHolder,
    /** The reference that this one re-entered, if any. */
    readonly parent?: LeaseReference,
  ) {
    this.token = lease.token;
    lease.references.push(this);
  }

  get key(): string {
    return this.lease.claim.key;
  }

  /** Drops the reference. `callback` receives false if the store turns out to have lost the lease. */
  release(now: number, callback: (wasHeld: boolean) => void): void {
    const { lease } = this;
    lease.references.remove(this);
    if (lease.references.size > 0 || lease.state === 'released') callback(true);
    else lease.release(now, callback);
  }
}

/** A granted claim and its watchdog, which renews it until release and declares it lost before it can expire. */
export class Lease implements Task, ListNode<Lease> {
  heapIndex = -1;
  previous?: Lease;
  next?: Lease;
  state: LeaseState = 'unconfirmed';
  readonly references = new LinkedList<LeaseReference>();
  lossReason?: string;
  /** The time until which the lease is certainly valid in the store. */
  deadline: number;
  /** The end of its `minHold`, or 0. */
  minHoldEndTime = 0;
  private readonly ttlMs: number;
  private readonly firstToken: number;
  private readonly tokenCount: number;
  private handoffCount = 0;
  private longHoldCheckTime: number;

  constructor(
    private readonly queue: LeaseQueue,
    readonly claim: ClaimClient,
    readonly options: ResolvedOptions,
    grant: DirectGrant,
    readonly grantTime: number,
    private readonly runtime: LockRuntime,
  ) {
    this.firstToken = grant.token;
    this.tokenCount = grant.tokenCount;
    this.ttlMs = grant.ttlMs ?? claim.ttlMs;
    this.deadline = grant.confirmationDeadline ?? 0;
    this.longHoldCheckTime = grantTime + LONG_HOLD_TTL_FACTOR * this.ttlMs;
  }

  /** The fencing token of the current holder. */
  get token(): number {
    return this.firstToken + this.handoffCount;
  }

  get isActive(): boolean {
    return this.state === 'held' || this.state === 'unconfirmed';
  }

  /** Records that the store accepted a request sent at `requestTime`, and schedules the next renewal. */
  confirm(requestTime: number): void {
    const { timers, reporter } = this.runtime;
    reporter.recordStoreSuccess();
    const deadline = computeLeaseDeadline(requestTime, this.ttlMs);
    if (!this.isActive || (this.state === 'held' && deadline < this.deadline)) return;
    this.state = 'held';
    this.deadline = deadline;
    // Renewal times are rounded to a common interval, so that they share a batch.
    const intervalMs = this.ttlMs / 30;
    const renewalTime = Math.floor((requestTime + this.ttlMs / 3) / intervalMs) * intervalMs;
    timers.schedule(this, deadline === Infinity ? Infinity : renewalTime);
  }

  renew(now: number): void {
    // The retry is scheduled now, because this request may never get a response.
    const retryTime = now + Math.min(this.ttlMs / 6, MAX_RENEWAL_RETRY_DELAY_MS);
    this.runtime.timers.schedule(this, Math.min(this.deadline, retryTime));
    this.claim.renew(computeMinHoldMs(this.minHoldEndTime, now), now, {
      onResult: (isHeld) => (isHeld ? this.confirm(now) : this.markLost('the store no longer has it')),
      onError: (error) => this.isActive && this.reportStoreError(error),
    });
  }

  /** Renews the lease from the next timer callback. */
  scheduleRenewal(now: number): void {
    if (this.isActive) this.runtime.timers.schedule(this, now);
  }

  onDue(now: number, dueTime: number): void {
    if (this.state === 'lost') {
      this.claim.dispose();
    } else if (now < this.deadline) {
      this.renew(now);
      if (now >= this.longHoldCheckTime) this.reportLongHold(now).catch(() => {});
    } else if (this.state === 'held' || !this.runtime.timers.extendAfterStall(this, now, dueTime)) {
      this.markLost('it was not renewed in time');
    }
  }

  /**
   * Marks an expired lease as lost, because a stalled process gets here before the timer fires. An unconfirmed lease is
   * not marked yet, because its confirmation may be buffered in the socket.
   *
   * @returns True if the lease is certainly valid at `now`.
   */
  checkValidity(now: number): boolean {
    if (now >= this.deadline && this.state === 'held') this.markLost('it was not renewed in time');
    return this.isActive && now < this.deadline;
  }

  /** Advances to the next token, if a local caller with `options` may take the lease without a store request. */
  tryAdvanceToken(options: ResolvedOptions, now: number): boolean {
    const sliceMs = this.handoffCount < MAX_HANDOFFS_IN_LONG_SLICE ? LONG_SLICE_MS : SHORT_SLICE_MS;
    if (now - this.grantTime >= sliceMs || this.handoffCount + 1 >= this.tokenCount) return false;
    if (this.minHoldEndTime > 0 || !isSameClaim(this.options, options)) return false;
    this.handoffCount++;
    return true;
  }

  /** Stops renewal and notifies the holders. */
  markLost(reason: string): void {
    if (!this.isActive) return;
    this.lossReason = reason;
    this.deactivate('lost');
    // If no holder ever releases the lease, its claim is disposed of after it has expired in the store.
    this.runtime.timers.schedule(this, performance.now() + this.ttlMs);
    for (const { holder } of this.references.toArray()) holder.onLeaseLost();
  }

  /** Hands the lease to the next local waiter, or releases it in the store. */
  release(now: number, callback: (wasHeld: boolean) => void): void {
    if (this.isActive && this.queue.tryHandOff(this, now)) return callback(true);
    this.claim.release(this.minHoldEndTime, this.isActive, now, (wasHeld, error) => {
      if (error) this.reportStoreError(error);
      callback(wasHeld);
    });
    this.deactivate('released');
  }

  /** Stops the watchdog, and lets the local waiters request the key from the store. */
  deactivate(state: 'lost' | 'released'): void {
    const wasActive = this.isActive;
    this.state = state;
    this.runtime.timers.cancel(this);
    if (wasActive) this.queue.removeLease(this);
  }

  private reportStoreError(error: StoreError): void {
    if (!(error instanceof LockStoreError)) return;
    this.runtime.reporter.emit({ type: 'store-error', keys: [this.claim.key], name: this.options.name, error });
  }

  private async reportLongHold(now: number): Promise<void> {
    const { key, name, client } = this.claim;
    if (this.references.first?.holder.isLongLived) this.longHoldCheckTime = Infinity;
    if (this.longHoldCheckTime === Infinity) return;
    this.longHoldCheckTime = now + this.ttlMs;
    const { waiting } = await client.request((store) => store.inspect(key));
    const waiterCount = waiting + this.queue.localWaiterCount;
    if (waiterCount === 0 || !this.isActive || this.longHoldCheckTime === Infinity) return;
    this.longHoldCheckTime = Infinity;
    this.runtime.reporter.log(
      'warn',
      `The lock ${JSON.stringify(key)} has been held by ${JSON.stringify(name)} for ${Math.round(now - this.grantTime)} ms, ` +
        `while others wait (${waiterCount}). If that section is stuck, set its maxHold.`,
    );
  }
}
