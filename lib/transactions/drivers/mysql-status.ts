import type { TransactionStatus } from '../statements/connection-driver.js';

/** Status flags of the MySQL protocol. */
const IN_TRANSACTION_FLAG = 1;
const AUTOCOMMIT_FLAG = 2;

const DEADLOCK_ERROR_NUMBER = 1213;

/** Converts the status flags of a successful response. An error packet has none. */
export function toTransactionStatus(statusFlags: number): TransactionStatus {
  return statusFlags & IN_TRANSACTION_FLAG ? 'open' : 'idle';
}

/** Converts the error of a response. The server rolls back the victim of a deadlock. */
export function toErrorStatus(error: unknown): TransactionStatus {
  return (error as { errno?: number }).errno === DEADLOCK_ERROR_NUMBER ? 'idle' : 'failed';
}

/** True if a statement outside a transaction commits by itself. */
export function isAutocommit(statusFlags: number): boolean {
  return (statusFlags & AUTOCOMMIT_FLAG) !== 0;
}
