import type { HeldLock } from './held-lock.js';
import type { Section } from './section.js';

/** The open transactions in which each lock's sections have run statements. */
const transactionsByLock = new WeakMap<HeldLock, Set<Transaction>>();

const NO_TRANSACTIONS: ReadonlySet<Transaction> = new Set();

/** An open transaction on one database connection, with the locks under which it has run a statement. */
export class Transaction {
  /** The number of open transactions in this process. */
  static openCount = 0;

  /** The end of its last statement, or `Infinity` while one is in flight. */
  idleSince = Infinity;
  hasEnded = false;
  /** The locks whose fence must be checked before the commit, including those that have been released. */
  readonly fencedLocks = new Set<HeldLock>();
  private readonly locks = new Set<HeldLock>();
  /** The locks that it retains only because it began in their sections. */
  private readonly enclosingLocks: Set<HeldLock | undefined>;
  /** A lock that was lost. It is kept after its release, to prevent the commit. */
  private lostLock?: HeldLock;
  private lockRemoved?: PromiseWithResolvers<void>;

  constructor(
    /** Equal for connections to the same database through the same address. */
    readonly databaseId: string,
    /** The section in which a statement began it explicitly. */
    private readonly beginSection?: Section,
  ) {
    Transaction.openCount++;
    this.enclosingLocks = new Set(beginSection?.getChain().map(({ lock }) => lock));
  }

  get hasLocks(): boolean {
    return this.locks.size > 0 || this.lostLock !== undefined;
  }

  /** Retains `lock` until this transaction ends, and makes its loss prevent the commit. */
  addLock(lock: HeldLock): void {
    if (this.hasEnded || this.locks.has(lock) || !lock.isHeld) return;
    this.locks.add(lock);
    if (lock.options.fence) this.fencedLocks.add(lock);
    transactionsByLock.getOrInsertComputed(lock, () => new Set()).add(this);
    lock.addEndListener(() => {
      if (this.locks.has(lock) && lock.lossError) this.lostLock ??= lock;
      this.removeLock(lock);
    });
  }

  /** Retains `parent` in place of `lock`, which has re-entered it. */
  addParentLock(lock: HeldLock, parent: HeldLock): void {
    if (!this.enclosingLocks.has(lock)) this.enclosingLocks.delete(parent);
    else if (!this.locks.has(parent)) this.enclosingLocks.add(parent);
    this.addLock(parent);
  }

  /** @throws {LockLostError} If one of its locks is not certainly held. */
  assertLocksHeld(): void {
    for (const lock of this.lostLock ? [this.lostLock] : this.locks) lock.assertHeld();
  }

  /** True if it began directly in a scope that contains `section`. That proves that `section` belongs to it. */
  isOwnedByScopeOf(section: Section | undefined): boolean {
    const { beginSection } = this;
    return beginSection?.scope === beginSection && (section?.getChain().some((each) => each === beginSection) ?? false);
  }

  /**
   * Stops retaining `lock` if this transaction began under it, in one of the `sections` of a call that waits for it. The
   * transaction then belongs to work that the holder did not await, such as a listener.
   */
  removeEnclosingLock(lock: HeldLock, sections: readonly (Section | undefined)[]): void {
    if (!sections.includes(this.beginSection) || !this.enclosingLocks.delete(lock)) return;
    for (const each of this.fencedLocks) if (each.keys.some((key) => lock.findKey(key))) this.fencedLocks.delete(each);
    this.removeLock(lock);
  }

  /** Resolves when this transaction next stops retaining one of its locks, which is at its end at the latest. */
  waitForLockRemoval(): Promise<void> {
    return (this.lockRemoved ??= Promise.withResolvers()).promise;
  }

  /** Releases the locks that nothing else retains. */
  end(): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    Transaction.openCount--;
    for (const lock of this.locks) this.removeLock(lock);
  }

  private removeLock(lock: HeldLock): void {
    if (!this.locks.delete(lock)) return;
    transactionsByLock.get(lock)?.delete(this);
    this.lockRemoved?.resolve();
    this.lockRemoved = undefined;
    lock.onDependentEnd?.();
  }
}

/** Returns the open transactions that retain `lock`, or will when its call ends. */
export function getTransactions(lock: HeldLock): ReadonlySet<Transaction> {
  return transactionsByLock.get(lock) ?? NO_TRANSACTIONS;
}
