import type { Duplex } from 'node:stream';
import mysql, { type Pool, type PoolConnection, type PoolOptions, type ResultSetHeader } from 'mysql2';
import { cloneObject } from '../../util/clone-object.js';
import { withTimeout } from '../../util/timeout.js';

/** Flags of the status that the server sends with the result of a statement that gives no rows. */
const IN_TRANSACTION = 1;
const AUTOCOMMIT = 2;

const READ_ONLY_ERROR_NUMBERS = [1290, 1792, 1836];

/** How long `close` waits for the server to close the connections. */
const CLOSE_TIMEOUT_MS = 250;

/** Rows as arrays of text, whatever the pool's settings. Binary columns come unconverted, in UTF-8. */
const PLAIN_ROWS = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (field: { buffer(): Buffer | null }): string | undefined => field.buffer()?.toString(),
};

/** A structural check, because the pool may come from another copy of mysql2. */
export function isPool(target: unknown): target is Pool {
  return typeof target === 'object' && target !== null && 'releaseConnection' in target && 'promise' in target;
}

/** Runs statements on the store's own pool, each in its own transaction, and destroys a connection that fails or times out. */
export class Database {
  private readonly pool: Pool;
  private readonly connections = new Set<PoolConnection>();
  private readonly busyConnections = new Set<PoolConnection>();
  private readonly autocommitConnections = new WeakSet<PoolConnection>();

  constructor(
    source: Pool | PoolOptions,
    private readonly timeoutMs: number,
  ) {
    const { connections } = this;
    this.pool = isPool(source) ? clonePool(source) : mysql.createPool({ connectTimeout: timeoutMs, ...source });
    this.pool.on('connection', (connection) => {
      connections.add(connection);
      getSocket(connection).once('close', () => connections.delete(connection));
    });
  }

  select(sql: string): Promise<string[][]> {
    return this.run(sql);
  }

  /** Returns the number of affected rows. */
  async execute(sql: string): Promise<number> {
    return (await this.run<ResultSetHeader>(sql)).affectedRows;
  }

  /** Makes the next statements connect again, because all connections may be broken, or lead to a former primary. */
  discardIdleConnections(): void {
    for (const connection of this.connections.difference(this.busyConnections)) destroyConnection(connection);
  }

  async close(): Promise<void> {
    const ended = new Promise((resolve) => this.pool.end(resolve));
    await withTimeout(ended, CLOSE_TIMEOUT_MS, 'The server did not close the connections').catch(() => {});
    for (const connection of this.connections) destroyConnection(connection);
  }

  private async run<Result>(sql: string): Promise<Result> {
    const connection = await this.getConnection();
    this.busyConnections.add(connection);
    try {
      const result = await withTimeout(
        this.queryAndCommit<Result>(connection, sql),
        this.timeoutMs,
        'MySQL did not answer',
      );
      connection.release();
      return result;
    } catch (error) {
      destroyConnection(connection);
      if (!isStatementError(error)) this.discardIdleConnections();
      throw error;
    } finally {
      this.busyConnections.delete(connection);
    }
  }

  private getConnection(): Promise<PoolConnection> {
    const deadline = performance.now() + this.timeoutMs;
    return new Promise((resolve, reject) => {
      this.pool.getConnection((error, connection) => {
        if (error) return reject(error);
        if (performance.now() < deadline) return resolve(connection);
        connection.release();
        reject(new Error(`The pool had no free connection within ${this.timeoutMs} ms.`));
      });
    });
  }

  /**
   * Commits explicitly if `autocommit` is off. Otherwise a write would be lost, and a read would see an old snapshot.
   */
  private async queryAndCommit<Result>(connection: PoolConnection, sql: string): Promise<Result> {
    const isAutocommit =
      this.autocommitConnections.has(connection) || this.trackAutocommit(connection, await query(connection, 'DO 0'));
    if (!isAutocommit) await query(connection, 'START TRANSACTION');
    const result = await query<Result>(connection, sql);
    const isCommitted =
      isAutocommit && (Array.isArray(result) || this.trackAutocommit(connection, result as ResultSetHeader));
    if (!isCommitted) await query(connection, 'COMMIT');
    return result;
  }

  /** Caches and returns whether `autocommit` is on with no open transaction. */
  private trackAutocommit(connection: PoolConnection, { serverStatus }: ResultSetHeader): boolean {
    const isAutocommit = (serverStatus & (AUTOCOMMIT | IN_TRANSACTION)) === AUTOCOMMIT;
    if (isAutocommit) this.autocommitConnections.add(connection);
    else this.autocommitConnections.delete(connection);
    return isAutocommit;
  }
}

/** True for an error that the server has returned for one statement, and that says nothing about its role. */
function isStatementError(error: unknown): boolean {
  const { sqlState, errno = 0, fatal } = error as { sqlState?: string; errno?: number; fatal?: boolean };
  return sqlState !== undefined && !fatal && !READ_ONLY_ERROR_NUMBERS.includes(errno);
}

/** Creates a pool with the connection settings of `pool`, and with the default size. */
function clonePool(pool: Pool): Pool {
  const { connectionConfig } = pool.config as { connectionConfig: object };
  // A copy, because a pool stores a reference to itself in this object.
  const copy = cloneObject(connectionConfig);
  const config = { ...mysql.createPool({}).config, connectionConfig: copy };
  return Reflect.construct(pool.constructor, [{ config }]) as Pool;
}

function query<Result = ResultSetHeader>(connection: PoolConnection, sql: string): Promise<Result> {
  return new Promise((resolve, reject) => {
    connection.query({ sql, ...PLAIN_ROWS }, (error, result) => (error ? reject(error) : resolve(result as Result)));
  });
}

/** `destroy` alone waits for the server to close its side. */
function destroyConnection(connection: PoolConnection): void {
  connection.destroy();
  getSocket(connection).destroy();
}

function getSocket(connection: PoolConnection): Duplex {
  return (connection as PoolConnection & { stream: Duplex }).stream;
}
