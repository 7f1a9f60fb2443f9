import type { HeldLock } from '../../core/context/held-lock.js';
import { enableCallHints } from '../../core/context/hints.js';
import { checkFence, findUnfenceableError } from '../fence/fence-check.js';
import { createFenceUsageError, getFenceClaims } from '../fence/fence-claim.js';
import { getFenceTable, hasErrorCode } from '../fence/fence-table.js';
import { findCommitError } from './commit-check.js';
import type { ConnectionDriver } from './connection-driver.js';
import { findUnverifiedReentry, waitForRetentionEnd } from './reentry-check.js';
import { createStaleReadError, DEFAULT_ISOLATION_QUERIES } from './snapshot-tracker.js';
import { getScriptKinds, mayCommit } from './sql-text.js';
import { Statement } from './statement.js';
import { TransactionTracker } from './transaction-tracker.js';

/** PostgreSQL's SQLSTATEs for a statement that cannot run in a transaction. */
const NO_TRANSACTION_CODES = ['25001', '2D000'];

/** How a driver sends one statement. */
export interface Sender<T> {
  /** False if the result cannot pass through `Statement.settle`, as that of a stream. */
  readonly canDelayResult: boolean;
  /** Must call `start`, and arrange for a call of `end`. */
  send(statement: Statement): T;
  /** Is called instead of `send` if that has to wait. `result` rejects if the statement is refused. */
  defer(result: Promise<unknown>): T;
}

/** Checks the statements of one SQL connection before they are sent. */
export class ObservedConnection extends TransactionTracker {
  /** Resolves when the statements that wait for a check have been sent. */
  private backlog?: Promise<void>;
  private isRunningOwnQuery = false;

  constructor(driver: ConnectionDriver) {
    super(driver);
    enableCallHints();
  }

  /** True if a session in autocommit mode need not submit a statement for which `isUnrelatedStatement` is true. */
  get isIdle(): boolean {
    return !(this.transaction ?? this.backlog ?? this.lastStatement ?? this.snapshot.transactionIsolationLevel);
  }

  /**
   * Checks a statement, and sends it if it passes. Statements are sent in the order of these calls.
   *
   * @param text `undefined` for a command of the driver, such as a ping.
   */
  submit<T>(text: string | undefined, sender: Sender<T>): T {
    const statement = new Statement(text ?? '', text === undefined || this.isRunningOwnQuery);
    if (this.isRunningOwnQuery) return sender.send(statement);
    const precondition = this.backlog ?? this.check(statement);
    const isFenced = statement.fencedLocks.length > 0 || (this.transaction?.fencedLocks.size ?? 0) > 0;
    return precondition || isFenced
      ? sender.defer(this.sendAfter(precondition, statement, sender))
      : sender.send(statement);
  }

  /** Returns a promise if `statement` must not be sent yet. It is checked again after that has resolved. */
  private check(statement: Statement): Promise<void> | undefined {
    const { transaction } = this;
    if (statement.isInternal || !(statement.section || statement.locks.length > 0 || transaction?.hasLocks)) {
      return undefined;
    }
    const error = this.mayCommit(statement) && findCommitError(statement, transaction);
    if (error) return this.rollBack().then(() => Promise.reject(error));

    const reentry = findUnverifiedReentry(statement, transaction);
    if (reentry) return waitForRetentionEnd(reentry);

    const newerLock = transaction && this.snapshot.findNewerLock(statement);
    if (!newerLock) return undefined;
    return this.snapshot.isolationLevel ? Promise.reject(createStaleReadError(newerLock)) : this.loadIsolationLevel();
  }

  private mayCommit({ text, kind }: Statement): boolean {
    const { dialect } = this.driver;
    const kinds = getScriptKinds(text, dialect) ?? (this.transaction ? [kind] : []);
    return kinds.some((each) => mayCommit(each, text, dialect));
  }

  private async sendAfter<T>(
    precondition: Promise<void> | undefined,
    statement: Statement,
    sender: Sender<T>,
  ): Promise<T> {
    const { promise: backlog, resolve } = Promise.withResolvers<void>();
    this.backlog = backlog;
    const endBacklog = (): void => {
      if (this.backlog === backlog) this.backlog = undefined;
      resolve();
    };
    try {
      for (; precondition; precondition = this.check(statement)) await precondition;
      if (statement.fencedLocks.length > 0) await this.raiseFence(statement);
      if (this.needsOwnTransaction(statement))
        return (await this.sendInOwnTransaction(statement, sender, endBacklog))[0];
      const fencedLocks = this.mayCommit(statement)
        ? [...(this.transaction?.fencedLocks ?? []), ...statement.fencedLocks]
        : [];
      if (fencedLocks.length > 0) await this.checkFence(fencedLocks);
      return sender.send(statement);
    } finally {
      if (!statement.endOwnTransaction) endBacklog();
    }
  }

  /** Makes sure that the fence has the tokens of `statement`, and that its transaction can see them. */
  private async raiseFence(statement: Statement): Promise<void> {
    const { driver, snapshot } = this;
    const [lock] = statement.fencedLocks;
    const error = findUnfenceableError(statement, driver.dialect);
    if (error) throw error;
    const table = getFenceTable(lock.runtime, driver);
    const claims = getFenceClaims(statement.fencedLocks);
    for (let raise; (raise = table.raise(claims, lock));) await raise;
    if (!this.transaction || !snapshot.isOlderThanRaise(table.getRaiseTime(claims), statement)) return;
    if (!snapshot.isolationLevel) await this.loadIsolationLevel();
    if (!snapshot.isOlderThanRaise(table.getRaiseTime(claims), statement)) return;
    throw createFenceUsageError(
      lock,
      "its transaction's snapshot is older than the fence. Take the lock before the transaction's first statement, or use READ COMMITTED.",
    );
  }

  /** True for a fenced statement that would commit by itself. */
  private needsOwnTransaction(statement: Statement): boolean {
    if (statement.fencedLocks.length === 0 || this.transaction || this.driver.isAutocommit?.() === false) return false;
    const kinds = getScriptKinds(statement.text, this.driver.dialect) ?? [statement.kind];
    return kinds.some((kind) => kind === 'read' || kind === 'write' || kind === 'other');
  }

  /** Runs `statement` in a transaction of its own. Its result and later statements wait until that has ended. */
  private async sendInOwnTransaction<T>(statement: Statement, sender: Sender<T>, onEnd: () => void): Promise<[T]> {
    const [lock] = statement.fencedLocks;
    const createError = (): Error =>
      createFenceUsageError(
        lock,
        'this statement cannot run in the transaction of the check. Run a stream or a cursor in a transaction of your own, and any other such statement outside the fence.',
      );
    if (!sender.canDelayResult) throw createError();
    await this.runOwnQuery('BEGIN');
    const endTransaction = async (error: unknown): Promise<void> => {
      const refusal = error ? undefined : findCommitError(statement, this.transaction);
      if (error ?? refusal) await this.rollBack();
      if (refusal ?? hasErrorCode(error, NO_TRANSACTION_CODES)) throw refusal ?? createError();
      if (error) return;
      await this.checkFence(statement.fencedLocks);
      await this.runOwnQuery('COMMIT');
    };
    try {
      statement.endOwnTransaction = (error) => endTransaction(error).finally(onEnd);
      return [sender.send(statement)];
    } catch (error) {
      await statement.endOwnTransaction?.(error);
      throw error;
    }
  }

  private async checkFence(locks: readonly HeldLock[]): Promise<void> {
    try {
      await checkFence(locks, this.driver, (text) => this.runOwnQuery(text));
    } catch (error) {
      await this.rollBack();
      throw error;
    }
  }

  /** A rollback fails only with the connection, or inside an XA transaction, which then still refuses its commit. */
  private async rollBack(): Promise<void> {
    if (this.transaction) await this.runOwnQuery('ROLLBACK').catch(() => {});
  }

  private async loadIsolationLevel(): Promise<void> {
    const [row] = await this.runOwnQuery(DEFAULT_ISOLATION_QUERIES[this.driver.dialect]);
    this.snapshot.defaultIsolationLevel = String(Object.values(row).at(-1));
  }

  private async runOwnQuery(text: string): Promise<readonly object[]> {
    this.isRunningOwnQuery = true;
    try {
      return this.driver.query(text);
    } finally {
      this.isRunningOwnQuery = false;
    }
  }
}
