import type { HeldKey, HeldLock } from '../context/held-lock.js';
import { getTransactionHints, isHinted } from '../context/hints.js';
import { getRetainedKeys } from '../context/retention.js';
import { getCurrentSection, getEndedSection } from '../context/section.js';
import { getTransactions, Transaction } from '../context/transaction.js';

/** True if a call in the async context may belong to an open transaction. */
export function mayBeInTransaction(): boolean {
  return Transaction.openCount > 0 && (getTransactionHints() ?? getEndedSection()) !== undefined;
}

/**
 * Relates a call to the locks that only transactions retain. The call may re-enter those of a transaction that its
 * async context hints at. Its first statement verifies the hint: see `findUnverifiedReentry`.
 */
export class TransactionContext {
  /** True if the call may belong to a transaction that has no scope. */
  readonly hasHints = mayBeInTransaction();
  private readonly section = getCurrentSection();
  /** The sections in whose context the call was made, which may have ended since. */
  private readonly sections = Transaction.openCount > 0 ? [getEndedSection(), ...(this.section?.getChain() ?? [])] : [];
  private readonly hints = getTransactionHints();

  constructor(private readonly lock: HeldLock) {}

  /** Returns `key` as a hinted transaction retains it, unless a running body holds it too. */
  findHintedKey(key: string): HeldKey | undefined {
    return getRetainedKeys(key, this.lock).find((heldKey) => !hasRunningParent(heldKey) && this.isHinted(heldKey));
  }

  /** True if only transactions retain `heldKey`, and the async context hints at one of them. */
  isHinted(heldKey: HeldKey): boolean {
    if (!getRetainedKeys(heldKey.key, this.lock).includes(heldKey)) return false;
    return getTransactions(heldKey.holder)
      .values()
      .some((transaction) => transaction.isOwnedByScopeOf(this.section) || isHinted(transaction, this.hints));
  }

  /** Stops a listener's own transaction from retaining the lock of its emitter on `key`, for which the listener waits. */
  releaseEnclosingLocks(key: string): void {
    for (const { holder } of getRetainedKeys(key, this.lock)) {
      for (const each of getTransactions(holder)) each.removeEnclosingLock(holder, this.sections);
    }
  }
}

function hasRunningParent({ parent }: HeldKey): boolean {
  return parent !== undefined && (parent.holder.state === 'running' || hasRunningParent(parent));
}
