import pg, { type Client, type Pool, type PoolClient } from 'pg';
import { withTimeout } from '../../util/timeout.js';
import type { ConfigSource } from './options.js';

/**
 * The pool starts a new attempt to connect after each timeout, and keeps this many going. So a server that
 * is slow to accept is reached, and one that is back after an outage is not kept waiting for an attempt that hangs.
 */
const MAX_CONNECTION_ATTEMPTS = 5;

/** Longer than the time between two renewals of a default lease, which would otherwise each need a new connection. */
const IDLE_TIMEOUT_MS = 60_000;

/** Handles the `error` events of pools and clients, which end the process if nothing listens. Queries fail by themselves. */
export function ignoreError(): void {}

/** Closes a client's socket. `end()` alone waits for the server, and keeps the process alive if that never answers. */
export function destroySocket(client: Client | PoolClient): void {
  (client as Partial<Client>).connection?.stream.destroy();
}

/** Lends the store's connections to one borrower at a time. */
export class ConnectionPool {
  private readonly pool: Pool;
  /** The clients of the pool, connected or not. */
  private readonly clients = new Set<Client>();
  private borrower: { resolve(client: PoolClient): void; reject(error: unknown): void } | undefined;
  private pendingRequestCount = 0;

  constructor(
    database: ConfigSource,
    private readonly timeoutMs: number,
  ) {
    this.pool = createPool(database, timeoutMs, this.clients).on('error', ignoreError);
  }

  /** How many connections could be borrowed without a new one being made. */
  get idleCount(): number {
    return this.pool.idleCount;
  }

  /** Resolves to a connection, which the caller must release. */
  async borrow(signal: AbortSignal): Promise<PoolClient> {
    const connection = new Promise<PoolClient>((resolve, reject) => (this.borrower = { resolve, reject }));
    if (this.pendingRequestCount < MAX_CONNECTION_ATTEMPTS || this.idleCount > 0) this.requestConnection(this.borrower);
    try {
      return await withTimeout(connection, this.timeoutMs, 'The PostgreSQL pool gave no connection', signal);
    } catch (error) {
      this.borrower = undefined;
      // One may have come in the same instant as the failure.
      connection.then((client) => client.release(), ignoreError);
      throw error;
    }
  }

  close(): void {
    this.pool.end().catch(ignoreError);
    this.clients.forEach(destroySocket);
  }

  /** A late connection goes to the current borrower. A failure goes only to the borrower that made the request. */
  private requestConnection(requester: ConnectionPool['borrower']): void {
    this.pendingRequestCount++;
    this.pool.connect((error, client) => {
      this.pendingRequestCount--;
      if (client === undefined) return requester?.reject(error);
      if (this.borrower === undefined) return client.release(this.pendingRequestCount + this.idleCount > 0);
      // The pool has just stopped listening, and an error may follow in the very packet that completed the connection.
      client.on('error', ignoreError);
      setImmediate(() => client.off('error', ignoreError));
      this.borrower.resolve(client);
      this.borrower = undefined;
    });
  }
}

function createPool(source: ConfigSource, timeoutMs: number, clients: Set<Client>): Pool {
  const config = source();
  class TrackedClient extends ((config.Client as typeof Client | undefined) ?? pg.Client) {
    constructor() {
      super({ fallback_application_name: 'nestjs-locked', ...source() });
      clients.add(this);
      this.once('end', () => clients.delete(this));
    }
  }
  return new pg.Pool({
    idleTimeoutMillis: IDLE_TIMEOUT_MS,
    ...config,
    connectionTimeoutMillis:
      config.connectionTimeoutMillis || Math.min(MAX_CONNECTION_ATTEMPTS * timeoutMs, 2 ** 31 - 1),
    max: MAX_CONNECTION_ATTEMPTS,
    Client: TrackedClient,
  });
}
