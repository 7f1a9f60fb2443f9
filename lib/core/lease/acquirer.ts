import { LockUsageError } from '../../errors.js';
import type { Task } from '../../util/timer-queue.js';
import type { ClaimClient } from '../client/claim-client.js';
import type { Priority } from '../client/in-flight-limiter.js';
import type { ResultHandler, StoreCall, StoreError } from '../client/store-client.js';
import { createPermitMismatchError } from '../contract/keys.js';
import type { ResolvedOptions } from '../contract/options.js';
import { type AcquireResult, type DirectGrant, type Grant, WAITER_HEARTBEAT_MS } from '../contract/store.js';
import type { HintRouter } from './hint-router.js';
import { computeLeaseDeadline } from './lease.js';

type AcquirerState =
  /** A request is in flight. */
  | 'requesting'
  /** A request is in flight and a hint has arrived since, so a `busy` result would be stale. */
  | 'woken'
  /** A request is in flight to replace a grant that arrived late. */
  | 'refreshing'
  /** The next request is sent at the heartbeat, or on a hint. */
  | 'sleeping'
  | 'granted'
  | 'withdrawn';

/** The queue for which an acquirer requests the key. */
export interface AcquirerListener {
  /** The number of fencing tokens to request. */
  readonly requestedTokenCount: number;
  /** @param requestTime The start of the lease, or `undefined` for a direct grant. */
  onGranted(acquirer: Acquirer, grant: DirectGrant, requestTime: number | undefined, now: number): void;
  onBusy(): void;
  onRetryLater(retryTime: number): void;
  onStoreError(acquirer: Acquirer, error: StoreError): void;
}

/** Requests one key from the store repeatedly, until it is granted or withdrawn. */
export class Acquirer implements Task, ResultHandler<AcquireResult> {
  heapIndex = -1;
  /** Set while the store's last result is `retry-later`. */
  retryLaterReason?: string;
  private state: AcquirerState = 'requesting';
  private lastCall!: StoreCall<AcquireResult>;
  private lastError?: StoreError;
  private requestedTokenCount = 1;
  /** True if a completed request may have left a lease or a queue entry in the store. */
  private mayExistInStore = false;
  /** Undefined once the acquirer is registered for hints. */
  private initialMissedHintCount: number | undefined;

  constructor(
    private readonly listener: AcquirerListener,
    readonly claim: ClaimClient,
    readonly options: ResolvedOptions,
    private readonly hints: HintRouter<Acquirer>,
  ) {
    this.initialMissedHintCount = hints.missedHintCount;
  }

  private get isRequesting(): boolean {
    return this.state === 'requesting' || this.state === 'woken' || this.state === 'refreshing';
  }

  /** True if its request is part of a burst that exceeds the in-flight limit. */
  get isInBurst(): boolean {
    return this.lastCall.wasQueued || this.claim.client.limiter.hasBacklog;
  }

  /** The time since which the store has responded neither to this acquirer nor to any other operation. */
  get storeUnresponsiveSince(): number {
    return Math.max(this.lastCall.timeoutStartTime, this.claim.client.limiter.lastResponseTime);
  }

  sendAcquire(now: number, state: AcquirerState = 'requesting', priority: Priority = 'request'): void {
    this.state = state;
    this.requestedTokenCount = this.listener.requestedTokenCount;
    this.claim.client.runtime.timers.cancel(this);
    this.lastCall = this.claim.acquire(this.options.minHold, this.requestedTokenCount, priority, now, this);
  }

  onDue(now: number): void {
    const isRetry = this.lastError !== undefined || this.retryLaterReason !== undefined;
    this.sendAcquire(now, 'requesting', isRetry ? 'request' : 'heartbeat');
  }

  /** Handles a hint that the key may be available. */
  wake(): void {
    if (this.state === 'sleeping' || this.lastCall.cancel()) this.sendAcquire(performance.now());
    else if (this.state === 'requesting') this.state = 'woken';
  }

  /** @param requestTime The start of the lease, or `undefined` for a direct grant. */
  acceptGrant(grant: DirectGrant, requestTime: number | undefined, now: number): void {
    const tokenCount = this.requestedTokenCount;
    this.lastCall.cancel();
    this.stop('granted');
    this.listener.onGranted(this, grant.tokenCount > tokenCount ? { ...grant, tokenCount } : grant, requestTime, now);
  }

  /** Stops requesting, and removes whatever the store has of the claim. */
  withdraw(): void {
    if (this.isRequesting && !this.lastCall.cancel()) this.mayExistInStore = true;
    this.stop('withdrawn');
    this.claim.withdraw(this.mayExistInStore);
  }

  /**
   * Returns the error to report instead of "busy" when a wait ends, if there is one.
   *
   * @param isResponseOverdue True if a request that is still in flight counts as a failure.
   */
  getStoreError(isResponseOverdue: boolean): StoreError | undefined {
    if (this.lastError) return this.lastError;
    const reason = this.retryLaterReason ?? (this.isRequesting && isResponseOverdue && 'No answer within the wait');
    return reason === false ? undefined : this.claim.client.wrapStoreError(new Error(reason));
  }

  onResult(result: AcquireResult): void {
    if (!this.isRequesting) return this.onLateResult(result);
    const now = performance.now();
    this.lastError = this.retryLaterReason = undefined;
    this.mayExistInStore = true;
    switch (result.status) {
      case 'granted':
        return this.validateGrant(result, now);
      case 'busy':
        this.mayExistInStore = this.claim.joinsQueue;
        this.scheduleRetry(Math.min(result.retryAfterMs ?? Infinity, result.heartbeatMs ?? WAITER_HEARTBEAT_MS), now);
        return this.listener.onBusy();
      case 'retry-later':
        this.retryLaterReason = result.reason;
        this.scheduleRetry(result.retryAfterMs, now);
        return this.listener.onRetryLater(now + result.retryAfterMs);
      case 'permit-mismatch':
        this.mayExistInStore = false;
        return this.fail(createPermitMismatchError(this.claim.key, this.claim.permits, result.permits));
    }
  }

  onError(error: StoreError): void {
    if (!this.isRequesting) return;
    this.mayExistInStore ||= this.lastCall.wasSent;
    this.fail(error);
  }

  onLateResult(result: AcquireResult): void {
    // A resent acquire can overtake the release that follows it.
    if (this.state === 'withdrawn' && result.status === 'granted') this.claim.withdraw(true);
  }

  /**
   * Requests a late grant again. The lease counts from the request, so too little of it may remain for the watchdog;
   * and while the response was unread, the store may have lost its data and granted the key to another owner.
   */
  private validateGrant(grant: Grant, now: number): void {
    const { client } = this.claim;
    const ttlMs = grant.ttlMs ?? this.claim.ttlMs;
    const requestTime = this.lastCall.timeoutStartTime;
    const latencyMs = now - requestTime;
    const isLate = latencyMs >= ttlMs / 3 || client.limiter.hadResponseGapSince(requestTime);
    if (isLate && this.state !== 'refreshing') return this.sendAcquire(now, 'refreshing', 'holder');
    if (now < computeLeaseDeadline(requestTime, ttlMs)) return this.acceptGrant(grant, requestTime, now);
    const message = `Acquire latency (${Math.round(latencyMs)} ms) exceeds the lease time (ttl: ${ttlMs} ms). Increase ttl.`;
    this.fail(client.wrapStoreError(new Error(message)));
  }

  private stop(state: 'granted' | 'withdrawn'): void {
    this.state = state;
    this.claim.client.runtime.timers.cancel(this);
    if (this.initialMissedHintCount === undefined) this.hints.receiversByOwner.delete(this.claim.owner);
  }

  private fail(error: StoreError): void {
    this.lastError = error;
    if (error instanceof LockUsageError) this.state = 'sleeping';
    else this.scheduleRetry(WAITER_HEARTBEAT_MS, performance.now());
    this.listener.onStoreError(this, error);
  }

  private scheduleRetry(delayMs: number, now: number): void {
    if (this.claim.joinsQueue && this.initialMissedHintCount !== undefined) {
      this.hints.receiversByOwner.set(this.claim.owner, this);
      if (this.hints.missedHintCount > this.initialMissedHintCount) this.state = 'woken';
      this.initialMissedHintCount = undefined;
    }
    if (this.state === 'woken') return this.sendAcquire(now);
    this.state = 'sleeping';
    this.claim.client.runtime.timers.schedule(this, now + delayMs);
  }
}
