import type { Task } from '../../util/timer-queue.js';
import type { HeldKey, HeldLock } from './held-lock.js';
import { getTransactions } from './transaction.js';

/** The keys of the locks that only transactions retain. */
const retainedKeysByKey = new Map<string, Set<HeldKey>>();

/** Returns `key` as it is held by the locks of the same app as `lock` that only transactions retain. */
export function getRetainedKeys(key: string, { runtime }: HeldLock): HeldKey[] {
  return [...(retainedKeysByKey.get(key) ?? [])].filter(({ holder }) => holder.runtime === runtime);
}

/**
 * Releases `lock`, whose call and scopes have ended, after the open transactions that it has used.
 *
 * @returns A promise that resolves at once if the lock is retained.
 */
export function releaseAfterTransactions(lock: HeldLock): Promise<void> {
  const transactions = getTransactions(lock);
  if (transactions.size > 0) lock.checkValidity(performance.now());
  if (transactions.size === 0) return lock.release();

  // A key that was re-entered from a retained lock returns to that lock, together with the transactions.
  const { returned = [], own } = Object.groupBy(lock.heldKeys, ({ parent }) =>
    parent?.holder.state === 'retained' ? 'returned' : 'own',
  );
  for (const { parent } of returned)
    for (const each of transactions) each.addParentLock(lock, (parent as HeldKey).holder);
  if (!own) return lock.release();
  new Retention(lock, own).start();
  lock.onReentryEnd?.(returned);
  return Promise.resolve();
}

/** The period in which only transactions retain a lock. As a task, it enforces their idle timeout. */
class Retention implements Task {
  heapIndex = -1;

  constructor(
    private readonly lock: HeldLock,
    private readonly heldKeys: readonly HeldKey[],
  ) {}

  start(): void {
    const { lock } = this;
    lock.state = 'retained';
    for (const heldKey of this.heldKeys) retainedKeysByKey.getOrInsert(heldKey.key, new Set()).add(heldKey);
    lock.runtime.timers.schedule(this, performance.now() + lock.options.ttl);
    lock.onDependentEnd = () => this.releaseIfUnused();
    lock.addEndListener(() => this.end());
  }

  /** Bounds a transaction that is never ended. Its commit is refused from then on, so the keys can be released. */
  onDue(now: number): void {
    const { lock } = this;
    const { ttl } = lock.options;
    const idleTimes = getTransactions(lock)
      .values()
      .map(({ idleSince }) => idleSince);
    const isReentered = this.getReenteringLocks().some(({ state }) => state !== 'retained');
    const idleSince = isReentered ? now : Math.min(now, Math.max(...idleTimes));
    if (now < idleSince + ttl) return lock.runtime.timers.schedule(this, idleSince + ttl);
    lock.markLost(`a transaction that ${lock.label} used has been idle for ${ttl} ms without a commit or a rollback`);
  }

  private releaseIfUnused(): void {
    // An earlier release would free this lock's branch mutexes under a call that has re-entered it.
    if (getTransactions(this.lock).size === 0 && this.getReenteringLocks().length === 0) void this.lock.release();
  }

  private getReenteringLocks(): HeldLock[] {
    return this.heldKeys
      .flatMap(({ lease }) => lease.references.toArray() as HeldKey[])
      .flatMap(({ holder, parent }) => (parent?.holder === this.lock && holder.state !== 'released' ? holder : []));
  }

  /** Called after a release or a loss. A lost lock is released at once, because its transactions cannot commit. */
  private end(): void {
    const { lock } = this;
    lock.runtime.timers.cancel(this);
    lock.onDependentEnd = undefined;
    for (const heldKey of this.heldKeys) {
      const heldKeys = retainedKeysByKey.get(heldKey.key);
      if (heldKeys?.delete(heldKey) && heldKeys.size === 0) retainedKeysByKey.delete(heldKey.key);
    }
    if (lock.state !== 'released') void lock.release();
  }
}
