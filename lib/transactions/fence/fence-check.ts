import type { HeldLock } from '../../core/context/held-lock.js';
import type { LockLostError } from '../../errors.js';
import { createRollbackError } from '../statements/commit-check.js';
import type { ConnectionDriver } from '../statements/connection-driver.js';
import { type Dialect, getScriptKinds } from '../statements/sql-text.js';
import { Statement } from '../statements/statement.js';
import { createFenceUsageError, getFenceClaims, isClaimCurrent } from './fence-claim.js';
import { parseFenceRow } from './fence-sql.js';
import { getFenceTable, hasErrorCode } from './fence-table.js';

/** PostgreSQL's SQLSTATEs. Each of these errors of the check has aborted the transaction. */
const ALREADY_ABORTED = '25P02';
const READ_ONLY = '25006';
const SERIALIZATION_FAILURE = '40001';

/**
 * Checks the fence of `locks` inside the transaction that is about to commit.
 *
 * @param query Runs a statement in that transaction.
 * @throws {LockLostError} If a later holder has raised the fence. The caller must then roll back.
 */
export async function checkFence(
  locks: readonly HeldLock[],
  driver: ConnectionDriver,
  query: (text: string) => Promise<readonly object[]>,
): Promise<void> {
  const table = getFenceTable(locks[0].runtime, driver);
  const keys = getFenceClaims(locks).map(({ key }) => key);
  try {
    assertClaimsCurrent(locks, await query(table.sql.select(keys, true)));
  } catch (error) {
    // The server turns the commit into a rollback.
    if (hasErrorCode(error, [ALREADY_ABORTED])) return;
    if (!hasErrorCode(error, [READ_ONLY, SERIALIZATION_FAILURE])) throw error;
    assertClaimsCurrent(locks, await table.query(table.sql.select(keys, false)));
    // A read-only transaction cannot lock a row, and has nothing to commit.
    if (!hasErrorCode(error, [READ_ONLY])) throw error;
    await query('ROLLBACK');
  }
}

/** Returns the error for a fenced statement that could commit something without the check. */
export function findUnfenceableError(statement: Statement, dialect: Dialect): Error | undefined {
  const scriptKinds = getScriptKinds(statement.text, dialect);
  const [lock] = statement.fencedLocks;
  if (
    scriptKinds?.includes('begin') ||
    scriptKinds?.slice(0, -1).some((kind) => kind === 'commit' || kind === 'rollback')
  ) {
    return createFenceUsageError(lock, 'a script begins or ends a transaction. Send its statements separately.');
  }
  if (dialect === 'mysql' && (scriptKinds ?? [statement.kind]).includes('other')) {
    return createFenceUsageError(
      lock,
      'MySQL may commit this statement, such as DDL or CALL, by itself. Run it outside the fence.',
    );
  }
  return undefined;
}

/** @throws {LockUsageError} If the async context is fenced, because `client` is outside the fence. */
export function assertNotFenced(client: string, statement: Statement = new Statement('')): void {
  const [lock] = statement.fencedLocks;
  if (lock)
    throw createFenceUsageError(lock, `uses ${client}, which the fence does not cover. Set fence: false on it.`);
}

function assertClaimsCurrent(locks: readonly HeldLock[], rows: readonly object[]): void {
  const rowsByKey = new Map(rows.map(parseFenceRow).map((row) => [row.key, row]));
  const reason = "the database's fence does not have its token, so a later holder has overtaken it";
  let lostLock: HeldLock | undefined;
  for (const lock of locks) {
    for (const claim of getFenceClaims([lock])) {
      if (isClaimCurrent(claim, rowsByKey.get(claim.key))) continue;
      claim.holder.markLost(reason);
      lock.markLost(reason, false);
      lostLock = lock;
    }
  }
  if (lostLock) throw createRollbackError(lostLock.lossError as LockLostError);
}
