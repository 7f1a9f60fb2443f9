import type { HeldLock } from '../../core/context/held-lock.js';
import type { LockRuntime } from '../../core/contract/runtime.js';
import { LockStoreError, LockUsageError } from '../../errors.js';
import { CallbackTask } from '../../util/timer-queue.js';
import type { ConnectionDriver } from '../statements/connection-driver.js';
import { createFenceUsageError, type FenceClaim } from './fence-claim.js';
import { FenceSql, parseFenceRow } from './fence-sql.js';
import { OwnConnectionPool } from './own-connection-pool.js';

/** The interval of a live holder's refresh, and of the deletion of old rows. */
const MAINTENANCE_INTERVAL_MS = 3_600_000;

/** PostgreSQL's SQLSTATE and MySQL's error numbers. */
const MISSING_TABLE_CODES = ['42P01', 1146];
const DENIED_CODES = ['42501', '3F000', '25006', 1044, 1046, 1142, 1143, 1290, 1792];

const tablesByRuntime = new WeakMap<LockRuntime, Map<string, FenceTable>>();

/** Returns the table in the database of `driver`, for the app of `runtime`. */
export function getFenceTable(runtime: LockRuntime, driver: ConnectionDriver): FenceTable {
  const tables = tablesByRuntime.getOrInsertComputed(runtime, () => new Map<string, FenceTable>());
  const table = tables.getOrInsertComputed(driver.databaseId, () => new FenceTable(driver));
  // The latest connection has the latest credentials.
  table.driver = driver;
  return table;
}

/** Closes the connections that the app of `runtime` has opened for the fence. */
export function closeFenceTables(runtime: LockRuntime): void {
  for (const table of tablesByRuntime.get(runtime)?.values() ?? []) table.pool.close();
}

/** The fence's table in one database, accessed through this library's own connections. */
export class FenceTable {
  readonly sql: FenceSql;
  readonly pool = new OwnConnectionPool();
  /** The time at which each claim's raise completed, or the raise in progress. */
  private readonly raises = new WeakMap<FenceClaim, number | Promise<void>>();
  private isKnownToExist = false;
  private nextSweepTime = 0;

  constructor(public driver: ConnectionDriver) {
    this.sql = new FenceSql(driver.dialect, driver.database);
  }

  /** Returns the time of the latest raise of `claims`, which have all been raised. */
  getRaiseTime(claims: readonly FenceClaim[]): number {
    return Math.max(0, ...claims.map((claim) => (claim.isReader ? 0 : (this.raises.get(claim) as number))));
  }

  /** Raises the fence once for each of `claims`. Returns `undefined` if that has been done. */
  raise(claims: readonly FenceClaim[], lock: HeldLock): Promise<void> | undefined {
    const pendingRaise = claims.map((claim) => this.raises.get(claim)).find((raise) => raise instanceof Promise);
    const newClaims = claims.filter((claim) => !this.raises.has(claim));
    if (pendingRaise || newClaims.length === 0) return pendingRaise;
    const raise = this.sendRaise(newClaims, lock);
    for (const claim of newClaims) this.raises.set(claim, raise);
    return raise;
  }

  query(text: string): Promise<readonly object[]> {
    return this.pool.query(() => this.driver.openConnection(), text);
  }

  private async sendRaise(claims: readonly FenceClaim[], lock: HeldLock): Promise<void> {
    const writers = claims.filter(({ isReader }) => !isReader);
    // For a reader, this only makes sure that its check will find the table.
    const text = writers.length > 0 ? this.sql.raise(writers) : this.sql.select([''], false);
    try {
      await (writers.length > 0 || !this.isKnownToExist ? this.queryOrCreateTable(text) : undefined);
    } catch (error) {
      for (const claim of claims) this.raises.delete(claim);
      throw this.convertError(error, lock);
    }
    this.isKnownToExist = true;
    for (const claim of claims) this.raises.set(claim, performance.now());
    for (const claim of writers) this.refreshWhileHeld(claim);
    if (performance.now() >= this.nextSweepTime) this.deleteExpiredRows(lock.runtime);
  }

  private async queryOrCreateTable(text: string): Promise<unknown> {
    try {
      return await this.query(text);
    } catch (error) {
      if (!hasErrorCode(error, MISSING_TABLE_CODES)) throw error;
    }
    // Of two concurrent creations, PostgreSQL fails one.
    const creationError = await this.query(this.sql.createTable()).then(
      () => undefined,
      (error: Error) => error,
    );
    return await this.query(text).catch((error: Error) => Promise.reject(creationError ?? error));
  }

  private convertError(error: unknown, lock: HeldLock): Error {
    if (error instanceof LockUsageError) return lock.runtime.reporter.reportError(error, lock);
    const cause = JSON.stringify((error as Error).message);
    if (hasErrorCode(error, DENIED_CODES)) {
      const remedy = `Create it with getFenceTableSql('${this.driver.dialect}') on the primary, and grant SELECT, INSERT, UPDATE and DELETE on it.`;
      return createFenceUsageError(lock, `cannot use the table ${this.sql.table}: ${cause}. ${remedy}`);
    }
    return new LockStoreError(
      'The fence could not be raised.',
      error,
      `${lock.label} could not raise the fence: ${cause}`,
    );
  }

  /** A failure is repeated an interval later, long before the row expires. */
  private refreshWhileHeld(claim: FenceClaim): void {
    const { timers } = claim.holder.runtime;
    const task = new CallbackTask(() => {
      this.query(this.sql.refresh(claim)).catch(() => {});
      timers.schedule(task, performance.now() + MAINTENANCE_INTERVAL_MS);
    });
    timers.schedule(task, performance.now() + MAINTENANCE_INTERVAL_MS);
    claim.holder.addEndListener(() => timers.cancel(task));
  }

  private deleteExpiredRows({ reporter }: LockRuntime): void {
    this.nextSweepTime = performance.now() + MAINTENANCE_INTERVAL_MS;
    const deletePages = async (): Promise<void> => {
      for (let rows; (rows = await this.query(this.sql.selectExpired())).length > 0;) {
        await this.query(this.sql.deleteExpired(rows.map((row) => parseFenceRow(row).key)));
      }
    };
    deletePages().catch((error: Error) => {
      if (hasErrorCode(error, DENIED_CODES))
        reporter.warnOnce(`Old rows of ${this.sql.table} stay, because the DELETE right is missing.`);
    });
  }
}

/** True if `error` is a server's, with one of `codes`. */
export function hasErrorCode(error: unknown, codes: readonly (string | number)[]): boolean {
  const { code, errno } = Object(error) as { code?: string; errno?: number };
  return codes.some((each) => each === code || each === errno);
}
