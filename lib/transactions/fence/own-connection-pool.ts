import pLimit from 'p-limit';
import { runInRootContext } from '../../util/root-context.js';

/** A raise can wait for a paused holder, so one connection would block other keys. */
const MAX_CONNECTIONS = 8;

const IDLE_TIMEOUT_MS = 10_000;

/** A connection of this library, with the settings of one of the app's. */
export interface OwnConnection {
  query(text: string): PromiseLike<readonly object[]>;
  close(): void;
}

/** Opens such a connection. Its errors must surface only through `query`. */
export type OpenConnection = () => Promise<OwnConnection>;

/** Runs idempotent statements in autocommit mode, outside every section. */
export class OwnConnectionPool {
  private readonly limit = pLimit(MAX_CONNECTIONS);
  /** The idle connections, each with the timer that closes it. */
  private readonly idleConnections = new Map<OwnConnection, NodeJS.Timeout>();
  private isClosed = false;

  /** An idle connection may be dead, so a failure on one is retried on a new connection. */
  query(open: OpenConnection, text: string): Promise<readonly object[]> {
    const run = async (): Promise<readonly object[]> => {
      const connection = [...this.idleConnections.keys()].at(-1);
      const rows = connection && (await this.runOn(connection, text).catch(() => undefined));
      return rows ?? (await this.runOn(await open(), text));
    };
    return runInRootContext(() => this.limit(run));
  }

  close(): void {
    this.isClosed = true;
    for (const connection of this.idleConnections.keys()) this.closeConnection(connection);
  }

  private async runOn(connection: OwnConnection, text: string): Promise<readonly object[]> {
    this.removeFromIdle(connection);
    try {
      const rows = await connection.query(text);
      if (this.isClosed) connection.close();
      else
        this.idleConnections.set(
          connection,
          setTimeout(() => this.closeConnection(connection), IDLE_TIMEOUT_MS).unref(),
        );
      return Array.isArray(rows) ? (rows as object[]) : [];
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  private closeConnection(connection: OwnConnection): void {
    this.removeFromIdle(connection);
    connection.close();
  }

  private removeFromIdle(connection: OwnConnection): void {
    clearTimeout(this.idleConnections.get(connection));
    this.idleConnections.delete(connection);
  }
}
