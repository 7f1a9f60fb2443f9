import type { PoolClient, QueryArrayResult } from 'pg';
import { LockUsageError } from '../../errors.js';
import { TimeoutError, withTimeout } from '../../util/timeout.js';
import { UNOBSERVED_QUERY } from '../../util/unobserved-query.js';
import { ConnectionPool, destroySocket, ignoreError } from './connection-pool.js';
import type { Settings } from './options.js';

/** SQLSTATEs for a schema, table, column or function that does not exist. */
const MISSING_OBJECT_STATES = /^(3F000|42P01|42703|42883)$/;

const INSUFFICIENT_PRIVILEGE = '42501';
const CANNOT_CONNECT_NOW = '57P03';

/**
 * SQLSTATEs that another connection may not meet: a broken connection, one that the server ended, one left in
 * a transaction, or one to a primary that has become a replica.
 */
const BROKEN_CONNECTION_STATES = /^(08|57P|25)/;

/** Replaces the type parsers of the user's config. */
const TEXT_TYPE_PARSERS = { getTypeParser: () => String };

/** Returns the SQL at send time, or `undefined` if there is nothing left to send. */
export type Statement = () => string | undefined;

/** Called when a statement has failed and will be retried. */
export type RetryListener = (mayHaveRun: boolean) => void;

/** Runs idempotent statements one at a time, in order, each in a transaction of its own and one round trip. */
export class Database {
  private readonly pool: ConnectionPool;
  private readonly closing = new AbortController();
  private readonly preamble: string;
  private lastStatement: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly settings: Settings,
    private readonly timeoutMs: number,
  ) {
    this.pool = new ConnectionPool(settings.database, timeoutMs);
    // A stricter level would read from before the wait for the keys. The timeout frees the server of a statement
    // whose connection was dropped. RDS Proxy pins a connection for any SET but a SET LOCAL after a BEGIN.
    this.preamble = `BEGIN ISOLATION LEVEL READ COMMITTED;
      SET LOCAL statement_timeout = ${timeoutMs}; SET LOCAL lock_timeout = 0;`;
  }

  /** Runs a statement that returns one JSON value, or an empty one. */
  run<T>(statement: Statement, onRetry?: RetryListener): Promise<T> {
    const deadline = performance.now() + this.timeoutMs;
    const result = this.lastStatement.then(() => this.runInSchema(statement, deadline, onRetry));
    this.lastStatement = result.catch(ignoreError);
    return result as Promise<T>;
  }

  /** Fails all that is running or waiting, and frees the connection. */
  async close(): Promise<void> {
    this.closing.abort(new Error('The PostgreSQL lock store is closed.'));
    await this.lastStatement;
    this.pool.close();
  }

  /** Creates the schema only when it proves to be missing, so that a role without DDL rights never tries to. */
  private async runInSchema(statement: Statement, deadline: number, onRetry?: RetryListener): Promise<unknown> {
    try {
      return await this.sendWithRetries(statement, deadline, onRetry);
    } catch (error) {
      if (getSqlState(error) === INSUFFICIENT_PRIVILEGE) throw createPrivilegeError(error as Error);
      if (!MISSING_OBJECT_STATES.test(getSqlState(error) ?? '')) throw error;
    }
    onRetry?.(false);
    const { schemaSql: creation } = this.settings;
    if (creation === undefined) throw this.createMissingSchemaError('"createSchema" is false');
    try {
      await this.sendWithRetries(() => creation, deadline);
    } catch (error) {
      throw getSqlState(error) === INSUFFICIENT_PRIVILEGE
        ? this.createMissingSchemaError((error as Error).message)
        : error;
    }
    return this.sendWithRetries(statement, deadline, onRetry);
  }

  /** After a restart every idle connection of the pool may be dead, so it takes one more try than there are of those. */
  private async sendWithRetries(statement: Statement, deadline: number, onRetry?: RetryListener): Promise<unknown> {
    const { signal } = this.closing;
    for (let remainingRetries = Math.max(this.pool.idleCount, 1); ; remainingRetries--) {
      signal.throwIfAborted();
      if (performance.now() >= deadline) throw new TimeoutError('PostgreSQL could not be reached', this.timeoutMs);
      const client = await this.pool.borrow(signal);
      try {
        return await this.send(client, statement);
      } catch (error) {
        const state = getSqlState(error);
        if (state !== undefined && !BROKEN_CONNECTION_STATES.test(state)) throw error;
        if (remainingRetries === 0 || error instanceof TimeoutError) throw error;
        onRetry?.(true);
      }
    }
  }

  private async send(client: PoolClient, statement: Statement): Promise<unknown> {
    let isBroken = false;
    client.on('error', ignoreError);
    try {
      const sql = statement();
      if (sql === undefined) return undefined;
      const query = client.query({
        text: `${this.preamble} ${sql}; COMMIT`,
        rowMode: 'array',
        types: TEXT_TYPE_PARSERS,
        ...{ [UNOBSERVED_QUERY]: true },
      });
      const results = await withTimeout(query, this.timeoutMs, 'PostgreSQL did not answer', this.closing.signal);
      const json = (results as unknown as QueryArrayResult<string[]>[]).at(-2)?.rows[0]?.[0];
      return json ? JSON.parse(json) : undefined;
    } catch (error) {
      // As pool.query() does: after an error nothing is known of the connection's state.
      isBroken = true;
      destroySocket(client);
      throw error;
    } finally {
      client.release(isBroken);
      client.off('error', ignoreError);
    }
  }

  private createMissingSchemaError(reason: string): LockUsageError {
    return new LockUsageError(
      `The PostgreSQL schema ${this.settings.schema} lacks the lock table or functions of this release, and the store ` +
        `cannot create them: ${reason}. Run lockSchemaSql() from 'nestjs-locked/postgres' in a new migration.`,
    );
  }
}

function createPrivilegeError({ message }: Error): LockUsageError {
  return new LockUsageError(
    `The store's PostgreSQL role lacks a right: ${message}. ` +
      "Run lockSchemaSql({ grantTo: '<role>' }) from 'nestjs-locked/postgres' in a migration.",
  );
}

/** True if the server is up but does not accept connections yet. */
export function isServerStarting(error: unknown): boolean {
  return getSqlState(error) === CANNOT_CONNECT_NOW;
}

/** The SQLSTATE of an error that the server sent. Errors of the socket have a `code` too, but no `severity`. */
function getSqlState(error: unknown): string | undefined {
  const { severity, code } = error as { severity?: string; code?: string };
  return severity === undefined ? undefined : code;
}
