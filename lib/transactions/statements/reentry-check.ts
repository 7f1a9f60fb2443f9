import type { HeldLock } from '../../core/context/held-lock.js';
import { getTransactions, type Transaction } from '../../core/context/transaction.js';
import { createBusyError } from '../../core/manager/busy-error.js';
import type { Statement } from './statement.js';

/** A call that has re-entered a retained lock, and a transaction of that lock to which it is not known to belong. */
export interface UnverifiedReentry {
  readonly lock: HeldLock;
  readonly key: string;
  readonly transaction: Transaction;
}

/**
 * Finds a transaction whose writes `statement` must see, and would not.
 *
 * @param ownTransaction The transaction in which `statement` would run.
 */
export function findUnverifiedReentry(
  statement: Statement,
  ownTransaction: Transaction | undefined,
): UnverifiedReentry | undefined {
  for (const lock of statement.locks) {
    for (const heldKey of lock.onReentryEnd && lock.isHeld ? lock.heldKeys : []) {
      for (let { parent } = heldKey; parent?.holder.state === 'retained'; parent = parent.parent) {
        const transactions = getTransactions(parent.holder);
        for (const transaction of transactions) {
          const isVerified =
            transaction === ownTransaction ||
            getTransactions(lock).has(transaction) ||
            transaction.isOwnedByScopeOf(statement.section) ||
            // One unit of work can have a transaction in each of several databases.
            (ownTransaction &&
              transactions.has(ownTransaction) &&
              ownTransaction.databaseId !== transaction.databaseId);
          if (!isVerified) return { lock, key: heldKey.key, transaction };
        }
      }
    }
  }
  return undefined;
}

/**
 * Resolves when the transaction may have stopped retaining the lock.
 *
 * @throws {LockReentryError} If that takes longer than the call's `wait`.
 */
export async function waitForRetentionEnd({ lock, key, transaction }: UnverifiedReentry): Promise<void> {
  const { timers, settings, reporter } = lock.runtime;
  let hasChanged = false;
  const changed = transaction.waitForLockRemoval().then(() => void (hasChanged = true));
  await timers.waitAtMost(lock.options.wait || settings.wait, changed);
  if (hasChanged) return;
  const reason =
    `in a transaction that has not ended, whose writes a statement of ${lock.label} on another connection would not see. ` +
    'Run the statement in that transaction, or take the lock around both';
  throw reporter.reportError(createBusyError(lock, { key, reason, blockedBy: 'context' }, undefined), lock);
}
