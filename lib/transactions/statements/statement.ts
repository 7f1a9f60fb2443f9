import type { HeldLock } from '../../core/context/held-lock.js';
import { getHandles } from '../../core/context/hints.js';
import { getCurrentSection, type Section } from '../../core/context/section.js';
import type { Transaction } from '../../core/context/transaction.js';
import { hasLockContext } from '../../util/async-context.js';
import { getItems } from '../../util/expiring-list.js';
import { getStatementKind, type StatementKind } from './sql-text.js';

const NO_LOCKS: readonly HeldLock[] = [];

/** True for plain DML outside every lock. It is a much faster test than a `Statement`, for the most common case. */
export function isUnrelatedStatement(text: string): boolean {
  return !hasLockContext() && /^\s*(?:select|insert|update|delete)\s/i.test(text);
}

/** A request to a database, with the locks of the async context in which the app made it. */
export class Statement {
  readonly kind: StatementKind;
  readonly section: Section | undefined;
  /** The locks of the running sections, and the handles, of that context. */
  readonly locks = NO_LOCKS;
  /** Those of `locks` that have the option `fence`. */
  readonly fencedLocks = NO_LOCKS;
  /** Set if it runs in a transaction of its own, for the fence. Commits that unless `error` is set. */
  endOwnTransaction?: (error: unknown) => Promise<void>;
  /** The transaction that was open when it was sent. */
  transaction?: Transaction;
  /** True if `transaction` was created for this statement. */
  beganTransaction = false;
  hasEnded = false;

  constructor(
    /** The SQL, or an empty string for a request that has none. */
    readonly text: string,
    /** True for a request of the driver or of this library. It has no locks, and is never refused. */
    readonly isInternal: boolean = false,
  ) {
    this.kind = getStatementKind(text);
    if (isInternal || this.kind === 'rollback') return;
    this.section = getCurrentSection();
    const handles = getHandles();
    if (!this.section && !handles) return;
    this.locks = [
      ...(this.section?.getChain().flatMap(({ lock }) => (lock ? [lock] : [])) ?? []),
      ...getItems(handles).filter(({ state }) => state === 'running'),
    ];
    this.fencedLocks = this.locks.filter(({ options }) => options.fence);
    for (const lock of this.fencedLocks) lock.hasFencedStatement = true;
  }

  /** Calls `deliver` with the statement's outcome, which is `error` if that is set, or `fail` if its commit is refused. */
  settle(error: unknown, deliver: () => unknown, fail: (error: unknown) => unknown): void {
    if (this.endOwnTransaction) this.endOwnTransaction(error).then(deliver, fail);
    else deliver();
  }

  /** Makes `transaction` retain the statement's locks. */
  addLocksTo(transaction: Transaction): void {
    for (const lock of this.locks) transaction.addLock(lock);
  }
}
