import type { HeldLock } from '../../core/context/held-lock.js';
import { LockUsageError } from '../../errors.js';
import { type Dialect, isSnapshotRead, parseIsolationLevel, takesSnapshot } from './sql-text.js';
import type { Statement } from './statement.js';

/** Returns the session's default isolation level in the last column of its first row. */
export const DEFAULT_ISOLATION_QUERIES: Record<Dialect, string> = {
  postgres: 'SHOW default_transaction_isolation',
  mysql: "SHOW SESSION VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')",
};

/** Tracks the age of one connection's snapshot, which under `REPEATABLE READ` hides the previous holder's writes. */
export class SnapshotTracker {
  /** The session's level, once it has been queried. */
  defaultIsolationLevel?: string;
  /** The level that a statement has set for the current or the next transaction, which no variable of MySQL shows. */
  transactionIsolationLevel?: string;
  /** Never later than the time at which the server took the snapshot. */
  private snapshotTime?: number;

  constructor(private readonly dialect: Dialect) {}

  get isolationLevel(): string | undefined {
    return this.transactionIsolationLevel ?? this.defaultIsolationLevel;
  }

  /** Call this when a statement that may set an isolation level is sent. */
  recordSetting(text: string): void {
    if (!/isolation|^\s*(?:reset|discard)\b/i.test(text)) return;
    const level = parseIsolationLevel(text);
    if (level) this.transactionIsolationLevel = level;
    else this.defaultIsolationLevel = undefined;
  }

  /** Call this for each statement in a transaction. */
  recordStatement({ text, kind }: Statement): void {
    if (this.snapshotTime === undefined && takesSnapshot(text, kind, this.dialect)) {
      this.snapshotTime = performance.now();
    }
  }

  /** Call this when a transaction has ended, including that of a single statement. */
  reset(): void {
    this.snapshotTime = this.transactionIsolationLevel = undefined;
  }

  /** True if the snapshot may be older than `raiseTime`, and `statement` or the check of the fence depends on it. */
  isOlderThanRaise(raiseTime: number, { text, kind }: Statement): boolean {
    const { snapshotTime = Infinity, isolationLevel = 'repeatable' } = this;
    if (snapshotTime > raiseTime || /^read/i.test(isolationLevel)) return false;
    return (
      this.dialect === 'postgres' ||
      (kind === 'read' && /^repeatable/i.test(isolationLevel) && isSnapshotRead(text, 'mysql'))
    );
  }

  /** Returns a lock of `statement` that is newer than the snapshot from which it may read. */
  findNewerLock({ text, kind, locks }: Statement): HeldLock | undefined {
    const { snapshotTime, isolationLevel } = this;
    if (kind !== 'read' || snapshotTime === undefined || !/^repeatable/i.test(isolationLevel ?? 'repeatable')) return;
    const lock = locks.find((each) => each.options.permits === 1 && getLeaseGrantTime(each) > snapshotTime);
    return lock && isSnapshotRead(text, this.dialect) ? lock : undefined;
  }
}

/** Creates the error for a read under `lock` from an older snapshot. */
export function createStaleReadError(lock: HeldLock): LockUsageError {
  const error = new LockUsageError(
    `${lock.label}: this REPEATABLE READ transaction took its snapshot before the lock was granted, so a plain read ` +
      "would miss the previous holder's writes. Take the lock before the transaction's first read, use READ COMMITTED, " +
      'or read with FOR UPDATE.',
  );
  return lock.runtime.reporter.reportError(error, lock);
}

/** Returns the latest time at which a key of `lock` was granted. Re-entry is not a grant. */
function getLeaseGrantTime(lock: HeldLock): number {
  if (lock.heldKeys.some(({ parent }) => !parent)) return lock.grantTime ?? 0;
  const parents = new Set(lock.heldKeys.map(({ parent }) => parent?.holder as HeldLock));
  return Math.max(...parents.values().map(getLeaseGrantTime));
}
