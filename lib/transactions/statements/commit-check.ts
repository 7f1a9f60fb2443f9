import type { Transaction } from '../../core/context/transaction.js';
import { LockLostError } from '../../errors.js';
import type { Statement } from './statement.js';

/** Returns the error that refuses `commit`, if a lock of `transaction` or of the commit's context is not certainly held. */
export function findCommitError(commit: Statement, transaction: Transaction | undefined): LockLostError | undefined {
  try {
    transaction?.assertLocksHeld();
    for (const lock of commit.locks) if (lock.isHeld) lock.assertHeld();
    for (const section of commit.section?.getChain() ?? []) section.assertHeld();
    return undefined;
  } catch (error) {
    return createRollbackError(error as LockLostError);
  }
}

/** Creates the error of a refused commit. It is a copy, because database libraries modify their statements' errors. */
export function createRollbackError({ message, details }: LockLostError): LockLostError {
  return new LockLostError(message, undefined, `${details} The transaction was rolled back.`);
}
