import { assignBeginHint } from '../../core/context/hints.js';
import { Transaction } from '../../core/context/transaction.js';
import type { ConnectionDriver, TransactionStatus } from './connection-driver.js';
import { SnapshotTracker } from './snapshot-tracker.js';
import type { Statement } from './statement.js';

/** Derives the transactions of one SQL connection from its statements and the server's responses. */
export class TransactionTracker {
  /** The transaction that a statement would join if it were sent now. */
  transaction?: Transaction;
  protected readonly snapshot: SnapshotTracker;
  /** All transactions that have not ended. There are several while a commit is in flight and a begin follows it. */
  private readonly transactions = new Set<Transaction>();
  /** The latest statement, until its response. */
  protected lastStatement?: Statement;

  constructor(protected readonly driver: ConnectionDriver) {
    this.snapshot = new SnapshotTracker(driver.dialect);
  }

  /** Records that `statement` is sent. */
  start(statement: Statement): void {
    const { text, kind } = statement;
    // MySQL commits an open transaction when another begins. PostgreSQL ignores the second begin.
    if (kind === 'begin' && (!this.transaction || this.driver.dialect === 'mysql')) {
      if (this.transaction) this.snapshot.reset();
      assignBeginHint(this.begin(statement));
      statement.beganTransaction = true;
    }
    if (kind === 'begin' || kind === 'setting') this.snapshot.recordSetting(text);
    this.lastStatement = statement;
    if (this.transaction) this.join(statement, this.transaction);
    if (kind !== 'commit' && kind !== 'rollback') return;
    this.transaction = undefined;
    this.snapshot.reset();
  }

  /**
   * Records the response to `statement`. Later calls for the same statement are ignored.
   *
   * @param status `undefined` if the driver does not report it. It is then inferred from the statement.
   */
  end(statement: Statement, status: TransactionStatus | undefined): void {
    if (statement.hasEnded) return;
    statement.hasEnded = true;
    const { kind, transaction } = statement;
    const isEnd = kind === 'commit' || kind === 'rollback';
    const isLast = statement === this.lastStatement;
    status ??= transaction && !isEnd ? 'open' : 'idle';

    if (status === 'idle' && isLast) {
      // A setting outside a transaction may apply to the next one.
      if (this.transactions.size > 0 || (kind !== 'setting' && statement.text !== '')) this.reset();
    } else if (transaction) {
      const hasEnded = status === 'idle' || (status === 'open' ? isEnd : statement.beganTransaction);
      if (status !== 'failed') this.endTransactionsBefore(transaction);
      if (hasEnded) this.endTransaction(transaction);
      else if (isEnd && isLast) this.transaction = transaction;
    }
    // The server has begun one by itself: after AND CHAIN, in a script, or with autocommit off.
    if (status === 'open' && (isEnd ? isLast : !transaction)) {
      const newTransaction = this.transaction ?? this.begin(undefined);
      if (!isEnd) this.join(statement, newTransaction);
    }
    if (isLast && this.transaction) this.transaction.idleSince = performance.now();
    if (isLast) this.lastStatement = undefined;
  }

  /** Records that the connection has no transaction, as after it has closed. */
  reset(): void {
    for (const transaction of this.transactions) this.endTransaction(transaction);
    this.snapshot.reset();
  }

  private begin(explicitBegin: Statement | undefined): Transaction {
    this.transaction = new Transaction(this.driver.databaseId, explicitBegin?.section);
    this.transactions.add(this.transaction);
    return this.transaction;
  }

  private join(statement: Statement, transaction: Transaction): void {
    statement.transaction = transaction;
    statement.addLocksTo(transaction);
    transaction.idleSince = Infinity;
    this.snapshot.recordStatement(statement);
  }

  private endTransactionsBefore(laterTransaction: Transaction): void {
    for (const transaction of this.transactions) {
      if (transaction === laterTransaction || laterTransaction.hasEnded) return;
      this.endTransaction(transaction);
    }
  }

  private endTransaction(transaction: Transaction): void {
    this.transactions.delete(transaction);
    if (this.transaction === transaction) this.transaction = undefined;
    transaction.end();
  }
}
