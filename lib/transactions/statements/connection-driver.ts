import type { OpenConnection } from '../fence/own-connection-pool.js';
import type { Dialect } from './sql-text.js';

/** The server's transaction status after a statement. `failed` means that the statement did not change it. */
export type TransactionStatus = 'idle' | 'open' | 'failed';

/** What a driver's file provides for one connection. */
export interface ConnectionDriver {
  readonly dialect: Dialect;
  /** Equal for connections to the same database through the same address. */
  readonly databaseId: string;
  /** MySQL's default database in the connection's settings. */
  readonly database?: string;
  /** Runs `text` through the driver's observed method, which it must call synchronously. */
  query(text: string): PromiseLike<readonly object[]>;
  /** Opens another connection with the same settings. */
  readonly openConnection: OpenConnection;
  /** False if a statement outside a transaction begins one. Default: true. */
  isAutocommit?(): boolean;
}
