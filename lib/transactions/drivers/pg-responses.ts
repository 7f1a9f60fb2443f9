import type { EventEmitter } from 'node:events';
import type { TransactionStatus } from '../statements/connection-driver.js';
import type { Statement } from '../statements/statement.js';
import type { TransactionTracker } from '../statements/transaction-tracker.js';

/** By the status byte of the protocol's `ReadyForQuery` message. */
export const PG_STATUSES: Readonly<Record<string, TransactionStatus>> = { I: 'idle', T: 'open', E: 'failed' };

/** Matches the responses of a `pg` client, which arrive in order, to its statements. It listens only while one is due. */
export class ResponseQueue {
  /** Oldest first. `undefined` stands for the handshake, or for a query that was not observed. */
  private readonly statements: (Statement | undefined)[] = [];
  private status: TransactionStatus = 'idle';

  constructor(
    private readonly client: EventEmitter & { readonly connection: EventEmitter },
    private readonly tracker: TransactionTracker,
  ) {}

  /** @param wasReady False if the client was awaiting a response when it received `statement`. */
  add(statement: Statement, wasReady: boolean): void {
    if (this.statements.length === 0) {
      // Before the client's own listener, which lets the app continue.
      this.client.connection.prependListener('readyForQuery', this.onResponse);
      this.client.on('drain', this.onDrain);
      if (!wasReady) this.statements.push(undefined);
    }
    this.statements.push(statement);
    this.tracker.start(statement);
  }

  private readonly onResponse = ({ status }: { status: string }): void => {
    this.status = PG_STATUSES[status];
    this.endOldest();
  };

  /** A query that fails in the client, such as one with invalid values, gets no response. */
  private readonly onDrain = (): void => {
    for (let count = this.statements.length; count > 0; count--) this.endOldest();
  };

  private endOldest(): void {
    const statement = this.statements.shift();
    if (this.statements.length === 0) {
      this.client.connection.off('readyForQuery', this.onResponse);
      this.client.off('drain', this.onDrain);
    }
    if (statement) this.tracker.end(statement, this.status);
  }
}
