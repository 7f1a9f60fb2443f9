import { LockUsageError } from '../../errors.js';
import { LinkedList } from '../../util/linked-list.js';
import { ClaimClient } from '../client/claim-client.js';
import type { StoreClient, StoreError } from '../client/store-client.js';
import { arePermitsCompatible, createPermitMismatchError } from '../contract/keys.js';
import { isSameClaim, type ResolvedOptions } from '../contract/options.js';
import type { DirectGrant } from '../contract/store.js';
import { Acquirer, type AcquirerListener } from './acquirer.js';
import type { HintRouter } from './hint-router.js';
import { Lease, type LeaseQueue, LeaseReference } from './lease.js';
import { computeWaitDeadline, MAX_WAIT_EXTENSION_MS, MIN_RESPONSE_TIMEOUT_MS } from './wait-deadline.js';
import { type LeaseRequester, type RejectWait, type ResolveWait, Waiter } from './waiter.js';

/** The maximum number of concurrent store claims of one process for one shared key or semaphore. */
const MAX_ACQUIRERS = 16;

/** The number of local callers that may use one grant. A process tends to get all permits at once, so those get fewer. */
const TOKENS_PER_LOCK_GRANT = 64;
const TOKENS_PER_PERMIT_GRANT = 8;

const NO_ACQUIRERS: readonly Acquirer[] = [];

/** The state that all key queues of an app share. */
export interface QueueRegistry {
  readonly client: StoreClient;
  readonly hints: HintRouter<Acquirer>;
  /** The number of waiters that count towards `maxWaiters`. */
  waiterCount: number;
  /** Returns the registered queue of the key that `attempt` was granted. If there is none, it registers `attempt`. */
  registerQueue(attempt: KeyQueue): KeyQueue;
  removeQueue(queue: KeyQueue): void;
  /** Records how long a key that other processes contend for was held. */
  recordHoldTime(key: string, holdTimeMs: number): void;
}

/** A call in the queue of one key. */
class KeyWaiter extends Waiter {
  /** True if it counts towards `maxWaiters`. A caller that finds its key free never does. */
  isCounted = false;

  constructor(
    private readonly queue: KeyQueue,
    readonly enqueueTime: number,
    requester: LeaseRequester,
    resolve: ResolveWait,
    reject: RejectWait,
  ) {
    super(requester, queue.registry.client.runtime.timers, resolve, reject);
  }

  /** With permits, the release of any one holder suffices. A reader waits for other readers only behind a writer. */
  getBlockingReferences(): LeaseReference[] {
    const { waiters, leases } = this.queue;
    if (this.requester.options.permits > 1) return [];
    const hasWriter = [this, waiters.first].some((waiter) => waiter?.requester.options.mode === 'exclusive');
    return leases
      .toArray()
      .flatMap(({ claim, references }) => (hasWriter || claim.mode === 'exclusive' ? references.toArray() : []));
  }

  onDue(now: number, dueTime: number): void {
    if (!this.timers.extendAfterStall(this, now, dueTime)) this.queue.expireWaiter(this, now);
  }

  protected dequeue(): void {
    this.queue.dequeue(this);
  }
}

/**
 * The local waiters for one key, in FIFO order, and this process's leases on it. The store knows only of the waiters at
 * the front, through acquirers. Those belong to the queue, so the process keeps its position when a caller gives up.
 */
export class KeyQueue implements AcquirerListener, LeaseQueue {
  readonly waiters = new LinkedList<KeyWaiter>();
  readonly leases = new LinkedList<Lease>();
  private acquirers = NO_ACQUIRERS;
  /** Once the key is known to be held, its waiters keep waiting through store errors. */
  private knownHolder: 'none' | 'local' | 'remote' = 'none';
  private retryLaterEndTime = -Infinity;
  /** The waiters whose `wait` has elapsed, and whose deadline depends on the store's next result. */
  private extendedWaiters?: Set<KeyWaiter>;

  constructor(
    readonly registry: QueueRegistry,
    readonly key: string,
    /** True for a queue that serves one attempt. It is not registered, and does not join the store's queue. */
    public isSingleAttempt: boolean,
  ) {}

  get localWaiterCount(): number {
    return this.waiters.size - this.acquirers.length;
  }

  /** More than one if a local handoff is likely. */
  get requestedTokenCount(): number {
    const { mode, permits } = (this.waiters.first as KeyWaiter).requester.options;
    if (mode === 'shared' || (this.knownHolder === 'none' && this.waiters.size <= permits)) return 1;
    return permits === 1 ? TOKENS_PER_LOCK_GRANT : TOKENS_PER_PERMIT_GRANT;
  }

  /** True if a local lease excludes all other callers, so that a store request cannot succeed. */
  private get isHeldLocally(): boolean {
    return this.leases.last !== undefined && getCapacity(this.leases.last.options) === 1;
  }

  enqueue(requester: LeaseRequester, now: number, resolve: ResolveWait, reject: RejectWait): void {
    const { options, startTime } = requester;
    const { last } = this.waiters;
    const activeOptions = this.leases.last?.options ?? last?.requester.options;
    if (activeOptions && !arePermitsCompatible(activeOptions.permits, options.permits)) {
      return reject(createPermitMismatchError(this.key, options.permits, activeOptions.permits));
    }
    const mayBeFree = last
      ? !last.isCounted && last.requester.options.mode === options.mode && this.waiters.size < getCapacity(options)
      : !this.isHeldLocally;
    const waiter = new KeyWaiter(this, now, requester, resolve, reject);
    this.waiters.push(waiter);
    this.updateAcquirers(now);

    // A single attempt is bounded by `storeTimeout`, except in the backlog.
    const deadline = startTime + options.wait;
    if (!this.isSingleAttempt) this.scheduleTimeout(waiter, deadline);
    else if (this.acquirers[0].isInBurst) this.scheduleTimeout(waiter, Math.max(deadline, now + MAX_WAIT_EXTENSION_MS));
    if (!mayBeFree) this.countWaiter(waiter);
  }

  dequeue(waiter: KeyWaiter): void {
    this.waiters.remove(waiter);
    this.extendedWaiters?.delete(waiter);
    if (waiter.isCounted) this.registry.waiterCount--;
    this.updateAcquirers();
  }

  /** Ends a wait whose timer has fired, unless its deadline has been extended. */
  expireWaiter(waiter: KeyWaiter, now: number): void {
    const acquirer = this.acquirers.at(0);
    const { enqueueTime, requester } = waiter;
    const { startTime, options } = requester;
    const unresponsiveSince = acquirer?.storeUnresponsiveSince ?? now;
    const hasResponse = this.knownHolder !== 'none';
    const responseAwaitedSince = acquirer?.isInBurst ? Math.max(enqueueTime, unresponsiveSince) : enqueueTime;
    const deadline = computeWaitDeadline({
      startTime,
      waitMs: options.wait,
      enqueueTime,
      retryLaterEndTime: acquirer?.retryLaterReason === undefined ? this.retryLaterEndTime : Infinity,
      firstResponseAwaitedSince: hasResponse ? undefined : responseAwaitedSince,
    });
    if (now < deadline && !this.registry.client.isClosed) {
      (this.extendedWaiters ??= new Set()).add(waiter);
      return this.scheduleTimeout(waiter, deadline);
    }
    // Compared with the end of `wait`, not with `now`: a process whose timer is late was too busy to read a response.
    const isResponseOverdue = !hasResponse || unresponsiveSince + MIN_RESPONSE_TIMEOUT_MS <= startTime + options.wait;
    const error = acquirer?.getStoreError(isResponseOverdue);
    if (error) waiter.fail(error);
    else waiter.settle({ key: this.key, reason: `after a wait of ${options.wait} ms` });
  }

  onGranted(acquirer: Acquirer, grant: DirectGrant, requestTime: number | undefined, now: number): void {
    this.removeAcquirer(acquirer);
    const queue = this.isSingleAttempt ? this.registry.registerQueue(this) : this;
    const waiter = this.waiters.first as KeyWaiter;
    queue.addLease(acquirer.claim, acquirer.options, grant, requestTime, now, waiter.requester);
    // A body that blocks the event loop must not delay the confirmation of a direct grant.
    if (requestTime === undefined) waiter.settleAfterFlush();
    else waiter.settle();
    if (queue !== this) queue.updateAcquirers(now);
  }

  onBusy(): void {
    this.knownHolder = 'remote';
    if (this.isSingleAttempt) return this.waiters.first?.settle({ key: this.key, reason: 'after a wait of 0 ms' });
    this.recheckExtendedWaiters();
    for (let waiter = this.waiters.first, next; waiter && !waiter.isCounted; waiter = next) {
      next = waiter.next;
      this.countWaiter(waiter);
    }
  }

  onRetryLater(retryTime: number): void {
    this.retryLaterEndTime = retryTime;
    const waiter = this.waiters.first as KeyWaiter;
    if (this.isSingleAttempt) this.scheduleTimeout(waiter, waiter.enqueueTime + MAX_WAIT_EXTENSION_MS);
  }

  onStoreError(acquirer: Acquirer, error: StoreError): void {
    const isUsageError = error instanceof LockUsageError;
    if (!isUsageError && this.knownHolder !== 'none') return;
    // In reverse order, so that no waiter reaches the front and sends a request.
    for (const waiter of this.waiters.toArray().reverse()) {
      if (!isUsageError || isSameClaim(waiter.requester.options, acquirer.options)) waiter.fail(error);
    }
  }

  /**
   * Starts the watchdog of a granted claim, and gives `requester` the first reference.
   *
   * @param requestTime The start of the lease. If it is `undefined`, a renewal confirms the grant.
   */
  addLease(
    claim: ClaimClient,
    options: ResolvedOptions,
    grant: DirectGrant,
    requestTime: number | undefined,
    now: number,
    requester: LeaseRequester,
  ): void {
    const lease = new Lease(this, claim, options, grant, now, claim.client.runtime);
    this.leases.push(lease);
    if (this.isHeldLocally && this.knownHolder === 'none') this.knownHolder = 'local';
    requester.addReference(new LeaseReference(lease, requester));
    if (requestTime === undefined) lease.renew(now);
    else lease.confirm(requestTime);
  }

  tryHandOff(lease: Lease, now: number): boolean {
    const waiter = this.waiters.first;
    if (!waiter || !lease.tryAdvanceToken(waiter.requester.options, now)) return false;
    waiter.requester.addReference(new LeaseReference(lease, waiter.requester));
    waiter.settle();
    return true;
  }

  removeLease(lease: Lease): void {
    this.leases.remove(lease);
    if (this.knownHolder === 'remote') this.registry.recordHoldTime(this.key, performance.now() - lease.grantTime);
    this.updateAcquirers();
  }

  /** Makes the acquirers match the waiters at the front, and removes the queue if it is empty. */
  updateAcquirers(now?: number): void {
    const options = this.waiters.first?.requester.options;
    const requiredCount = options && !this.isHeldLocally ? this.countCompatibleWaiters(options) : 0;
    const isReusable = options && this.acquirers.length > 0 && isSameClaim(this.acquirers[0].options, options);
    while (this.acquirers.length > (isReusable ? requiredCount : 0)) {
      const acquirer = this.acquirers[this.acquirers.length - 1];
      this.removeAcquirer(acquirer);
      acquirer.withdraw();
    }
    while (options && this.acquirers.length < requiredCount) this.addAcquirer(options, now ?? performance.now());
    if (!options && this.leases.size === 0) this.registry.removeQueue(this);
  }

  private addAcquirer(options: ResolvedOptions, now: number): void {
    const { client, hints } = this.registry;
    const claim = new ClaimClient(client, this.key, client.createOwner(), options, !this.isSingleAttempt);
    const acquirer = new Acquirer(this, claim, options, hints);
    this.acquirers = this.acquirers.length === 0 ? [acquirer] : [...this.acquirers, acquirer];
    acquirer.sendAcquire(now);
  }

  private removeAcquirer(acquirer: Acquirer): void {
    this.acquirers = this.acquirers.length === 1 ? NO_ACQUIRERS : this.acquirers.filter((other) => other !== acquirer);
    this.recheckExtendedWaiters();
  }

  /** Has the deadline of each extended wait computed again, because it may have become earlier. */
  private recheckExtendedWaiters(): void {
    if (!this.extendedWaiters) return;
    const now = performance.now();
    for (const waiter of this.extendedWaiters) this.scheduleTimeout(waiter, now);
    this.extendedWaiters = undefined;
  }

  private scheduleTimeout(waiter: KeyWaiter, time: number): void {
    this.registry.client.runtime.timers.schedule(waiter, time);
  }

  /** Counts `waiter` towards `maxWaiters`, or rejects it as busy if that limit is reached. */
  private countWaiter(waiter: KeyWaiter): void {
    const { maxWaiters } = this.registry.client.runtime.settings;
    waiter.isCounted = this.registry.waiterCount < maxWaiters;
    if (waiter.isCounted) this.registry.waiterCount++;
    else waiter.settle({ key: this.key, reason: `and maxWaiters (${maxWaiters}) callers are waiting` });
  }

  /** Returns how many waiters at the front could hold the key together. */
  private countCompatibleWaiters(options: ResolvedOptions): number {
    const maxCount = Math.min(getCapacity(options), MAX_ACQUIRERS);
    let count = 1;
    for (let waiter = this.waiters.first?.next; count < maxCount && waiter; waiter = waiter.next) {
      if (!isSameClaim(waiter.requester.options, options)) break;
      count++;
    }
    return count;
  }
}

/** Returns how many callers with these options can hold a key together. */
function getCapacity({ mode, permits }: ResolvedOptions): number {
  return mode === 'shared' ? Infinity : permits;
}
