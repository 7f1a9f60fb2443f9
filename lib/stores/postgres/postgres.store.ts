import type { Pool, PoolConfig } from 'pg';
import type { LockStore, StoreConnection, StoreContext } from '../../core/contract/store.js';
import { LockUsageError } from '../../errors.js';
import { resolveSettings, type PostgresLockStoreOptions, type Settings } from './options.js';
import { PostgresStoreConnection } from './store-connection.js';

/** Prefix, key and owner must fit in an index entry, which holds about 2,700 bytes. */
const MAX_PREFIX_BYTES = 1_024;

/** Keeps locks as leases in a PostgreSQL table, on the database's clock. No connection is held while a body runs. */
export class PostgresLockStore implements LockStore {
  /** A private field, so that logging the module's options shows no password. */
  readonly #settings: Settings;

  /**
   * @param database A URL, a pool config, or your own pool. The store opens its own connections with that pool's settings.
   */
  constructor(database: string | PoolConfig | Pool, options: PostgresLockStoreOptions = {}) {
    this.#settings = resolveSettings(database, options);
  }

  /** Opens the store for one app. `LockModule` calls this. */
  connect(context: StoreContext): StoreConnection {
    if (Buffer.byteLength(context.prefix) > MAX_PREFIX_BYTES) {
      throw new LockUsageError(`On PostgreSQL the option "prefix" must be at most ${MAX_PREFIX_BYTES} bytes long.`);
    }
    return new PostgresStoreConnection(this.#settings, context);
  }
}
