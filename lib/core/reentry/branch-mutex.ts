import { LinkedList } from '../../util/linked-list.js';
import type { HeldKey, HeldLock } from '../context/held-lock.js';
import { type RejectWait, type ResolveWait, Waiter, type WaitResult } from '../lease/waiter.js';

/** Serializes the parallel branches of a section that re-enter one of its keys. */
interface BranchMutex {
  /** The key of the branch that owns the mutex. */
  owner?: HeldKey;
  readonly waiters: LinkedList<BranchWaiter>;
}

const mutexesByKey = new WeakMap<HeldKey, BranchMutex>();

/** Returns the key of the branch that has re-entered `parentKey` exclusively, if there is one. */
export function getBranchHolder(parentKey: HeldKey): HeldKey | undefined {
  return mutexesByKey.get(parentKey)?.owner;
}

/**
 * Re-enters `parentKeys` once no other branch has re-entered any of them. If one of their sections ends first, the wait
 * succeeds with none of them acquired.
 */
export function acquireBranchMutexes(lock: HeldLock, parentKeys: readonly HeldKey[], timeoutMs: number): WaitResult {
  lock.onReentryEnd = releaseBranchMutexes;
  return new Promise((resolve, reject) => {
    const waiter = new BranchWaiter(lock, parentKeys, timeoutMs, resolve, reject);
    waiter.tryAcquire();
    if (lock.waiter === waiter) lock.runtime.timers.schedule(waiter, lock.startTime + timeoutMs);
  });
}

/** Releases the mutexes that `heldKeys` own, and serves their waiters. */
function releaseBranchMutexes(heldKeys: readonly HeldKey[]): void {
  const mutexes = heldKeys.flatMap((heldKey) => {
    const mutex = heldKey.parent && mutexesByKey.get(heldKey.parent);
    return mutex?.owner === heldKey ? mutex : [];
  });
  for (const mutex of mutexes) mutex.owner = undefined;
  for (const mutex of mutexes) while (!mutex.owner && mutex.waiters.first) mutex.waiters.first.tryAcquire();
}

/** A branch that waits for mutexes. It takes none until all are free, so that branches cannot deadlock. */
class BranchWaiter extends Waiter {
  private blockedKey?: HeldKey;

  constructor(
    private readonly lock: HeldLock,
    private readonly parentKeys: readonly HeldKey[],
    private readonly timeoutMs: number,
    resolve: ResolveWait,
    reject: RejectWait,
  ) {
    super(lock, lock.runtime.timers, resolve, reject);
  }

  getBlockingReferences(): HeldKey[] {
    const owner = this.blockedKey && getBranchHolder(this.blockedKey);
    return owner ? [owner] : [];
  }

  /** Takes all mutexes, or else queues for one that is owned. */
  tryAcquire(): void {
    this.dequeue();
    if (this.parentKeys.some(({ holder }) => !holder.isHeld)) return this.settle();
    this.blockedKey = this.parentKeys.find(getBranchHolder);
    if (this.blockedKey) return mutexesByKey.get(this.blockedKey)?.waiters.push(this);
    for (const parentKey of this.parentKeys) {
      const heldKey = this.lock.reenterKey(parentKey);
      if (parentKey.lease.claim.mode === 'shared') continue;
      mutexesByKey.getOrInsertComputed(parentKey, () => ({ waiters: new LinkedList() })).owner = heldKey;
    }
    this.settle();
  }

  onDue(): void {
    const { key, holder } = this.blockedKey as HeldKey;
    if (holder.lossError) return this.fail(holder.lossError);
    const reason = `because a parallel branch held it for over ${this.timeoutMs} ms`;
    this.settle({ key, reason, blockedBy: 'branch' });
  }

  protected dequeue(): void {
    if (this.blockedKey) mutexesByKey.get(this.blockedKey)?.waiters.remove(this);
    this.blockedKey = undefined;
  }
}
