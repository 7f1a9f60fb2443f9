import type { HeldKey, HeldLock } from '../context/held-lock.js';
import { getScope } from '../context/scope.js';
import { Section } from '../context/section.js';
import { arePermitsCompatible, createPermitMismatchError, createUsageError } from '../contract/keys.js';
import type { WaitResult } from '../lease/waiter.js';
import { acquireBranchMutexes } from './branch-mutex.js';
import { CheckSchedule, MICROTASK_CHECK_COUNT } from './check-schedule.js';
import { type AwaitEvidence, HolderFinder } from './holder-finder.js';
import { addAwaitEdges, findDeadlock } from './wait-for-graph.js';

/** A holder that is still running this long after a call in its context found the key busy may be awaiting that call. */
const HOLDER_EXIT_TIMEOUT_MS = 2_000;

/**
 * The acquisition of a call that is made inside a section or a transaction. It re-enters the keys of the sections that
 * await it and of its transaction, and queues for the others like any caller.
 */
export class NestedAcquisition {
  private readonly holders: HolderFinder;
  private readonly schedule: CheckSchedule;
  private awaitEdges?: Disposable;

  constructor(
    private readonly lock: HeldLock,
    parentSection: Section | undefined,
    evidence: AwaitEvidence | undefined,
  ) {
    this.holders = new HolderFinder(lock, parentSection ?? new Section({}, undefined), evidence);
    this.schedule = new CheckSchedule(lock.runtime.timers, lock.startTime);
  }

  /** Re-enters the keys that it can before the call queues. */
  async reenterAwaitedKeys(): WaitResult {
    for (const key of this.lock.keys) this.holders.transactions.releaseEnclosingLocks(key);
    const keys = this.lock.keys.filter((key) => this.holders.findContextHolder(key));
    let parentKeys: HeldKey[] = [];
    for (let number = 1; number <= MICROTASK_CHECK_COUNT && parentKeys.length < keys.length; number++) {
      await this.schedule.waitForMicrotaskCheck(number);
      parentKeys = this.holders.findReentrantKeys(keys);
    }
    return this.reenterKeys(parentKeys);
  }

  /** Completes the `wait` for `key`. It ends early if a holder starts to await the call, or in a deadlock. */
  async monitorWait(key: string, wait: WaitResult): WaitResult {
    const { lock, holders } = this;
    let parentKeys: HeldKey[] = [];
    const busyKey = await this.checkDuringWait(wait, () => {
      holders.transactions.releaseEnclosingLocks(key);
      parentKeys = lock.waiter ? holders.findReentrantKeys([key]) : [];
      if (parentKeys.length > 0) lock.waiter?.settle();
      else if (lock.options.wait === Infinity && !this.mayHolderExit) this.warnOfEndlessWait(key);
    });
    if (!busyKey) return this.reenterKeys(parentKeys);

    while ((parentKeys = holders.findReentrantKeys([key])).length === 0) {
      const contextKey = holders.findContextHolder(key);
      if (!contextKey || busyKey.details) return busyKey;
      // A call may be skipped only after its holder has ended without it.
      if (lock.options.onBusy === 'throw' || !this.mayHolderExit) {
        return { key, reason: `${busyKey.reason}. ${this.describeRemedy(contextKey)}`, blockedBy: 'context' };
      }
      await this.schedule.waitForTimedCheck();
      lock.throwIfCancelled();
    }
    return this.reenterKeys(parentKeys);
  }

  private get mayHolderExit(): boolean {
    return this.schedule.elapsedMs < Math.min(HOLDER_EXIT_TIMEOUT_MS, this.lock.runtime.settings.wait);
  }

  private async reenterKeys(parentKeys: readonly HeldKey[]): WaitResult {
    if (parentKeys.length === 0) return undefined;
    const { lock, holders } = this;
    lock.throwIfCancelled();
    for (const parentKey of parentKeys) assertCompatible(lock, parentKey);
    const wait = acquireBranchMutexes(lock, parentKeys, lock.options.wait || lock.runtime.settings.wait);
    if (!lock.waiter) return wait;

    const keys = parentKeys.map(({ key }) => key);
    let nearerKeys: HeldKey[] = [];
    const findNearerHolder = (): void => {
      const reentrantKeys = holders.findReentrantKeys(keys);
      if (reentrantKeys.every((heldKey) => parentKeys.includes(heldKey))) return;
      nearerKeys = reentrantKeys;
      lock.waiter?.settle();
    };
    // A direct branch of the holder, outside any scope or transaction, holds nothing that another call could wait for.
    const isDirectBranch =
      !getScope(lock) &&
      !holders.transactions.hasHints &&
      parentKeys.every(({ holder }) => holder === holders.parentSection.lock);
    const busyKey = await (isDirectBranch ? wait : this.checkDuringWait(wait, findNearerHolder));
    if (busyKey || nearerKeys.length > 0) return busyKey ?? this.reenterKeys(nearerKeys);

    // The holder may have stopped awaiting the call, as `Promise.all` does when the previous branch fails.
    await this.schedule.waitForMicrotaskCheck(MICROTASK_CHECK_COUNT);
    if (holders.findReentrantKeys(keys).length < keys.length) lock.releaseKeys(({ key }) => keys.includes(key));
    return undefined;
  }

  /** Calls `check` and searches for a deadlock periodically, until `wait` has ended. */
  private async checkDuringWait(wait: WaitResult, check: () => void): WaitResult {
    const waitEnd = new AbortController();
    const onWaitEnd = (): void => waitEnd.abort('ended');
    wait.then(onWaitEnd, onWaitEnd);
    while (this.lock.waiter) {
      await this.schedule.waitForTimedCheck(waitEnd.signal);
      this.awaitEdges?.[Symbol.dispose]();
      if (this.lock.waiter) check();
      this.checkForDeadlock();
    }
    this.awaitEdges?.[Symbol.dispose]();
    return await wait;
  }

  private checkForDeadlock(): void {
    const { lock, holders } = this;
    const blockingKey = lock.waiter?.getBlockingReferences()[0];
    // The key counter does not include the keys of a scope's handle until that is released.
    if (!blockingKey || (holders.parentSection.getKeyCounter().isEmpty && !getScope(lock))) return;
    this.awaitEdges = addAwaitEdges(lock, holders.findAwaitingSections(false));
    const cycle = findDeadlock(lock);
    if (cycle) lock.waiter?.settle({ key: blockingKey.key, reason: 'in a deadlock', details: cycle });
  }

  private warnOfEndlessWait(key: string): void {
    const contextKey = this.holders.findContextHolder(key);
    if (!contextKey) return;
    this.lock.runtime.reporter.warnOnce(
      `A call with wait: Infinity may never end. ${this.describeRemedy(contextKey)}.`,
    );
  }

  private describeRemedy({ holder }: HeldKey): string {
    const [context, firstStep] =
      holder.state === 'retained'
        ? [`a transaction that keeps the lock of ${holder.label}`, 'take the lock around such calls and ']
        : [`${holder.label}, which holds the lock`, ''];
    return (
      `${this.lock.label} was called in the async context of ${context} but is not seen to await the call. If it does, ` +
      `as through p-limit, lastValueFrom or a callback, ${firstStep}wrap the call itself in lock.reenter(() => ...), ` +
      "or set reentrant: 'context' on it"
    );
  }
}

function assertCompatible({ options }: HeldLock, { key, lease }: HeldKey): void {
  const { mode, permits } = lease.claim;
  if (!arePermitsCompatible(permits, options.permits)) throw createPermitMismatchError(key, options.permits, permits);
  if (mode === 'shared' && options.mode === 'exclusive') {
    throw createUsageError(
      key,
      'An exclusive lock inside a shared one, or after it in one transaction, would wait for itself. Make the first lock exclusive.',
    );
  }
}
