import type { Pool, PoolOptions } from 'mysql2';
import type { Pool as PromisePool } from 'mysql2/promise';
import { LockUsageError } from '../../errors.js';
import { validateOptions, createEnumRule } from '../../util/option-rules.js';
import { RecordLockStore } from '../kit/record.store.js';
import { Database, isPool } from './database.js';
import { MySqlTable } from './mysql-table.js';
import { DEFAULT_TABLE, type LockTableOptions, TABLE_NAME_RULE } from './schema.js';

/** Options of `MySqlLockStore`. */
export interface MySqlLockStoreOptions extends LockTableOptions {
  /** Whether to run `lockTableSql()` when the table is missing. Default: `true`. */
  createTable?: boolean;
}

const RULES = new Map([
  ['table', TABLE_NAME_RULE],
  ['createTable', createEnumRule(true, false)],
]);

/** Keeps locks as leases in a MySQL or MariaDB table, on the server's clock. No connection is held while a body runs. */
export class MySqlLockStore extends RecordLockStore {
  /** @param database A URL, pool options, or your own `mysql2` pool. The store opens its own connections with its settings. */
  constructor(database: string | PoolOptions | Pool | PromisePool, options?: MySqlLockStoreOptions) {
    const source = resolveSource(database);
    validateOptions(options, RULES, 'MySqlLockStore');
    const { table = DEFAULT_TABLE, createTable = true } = options ?? {};
    super(({ storeTimeout }) => new MySqlTable(new Database(source, storeTimeout), table, createTable));
  }
}

/** Rejects a missing address: mysql2 would default to localhost, and hosts would not exclude each other. */
function resolveSource(database: string | PoolOptions | Pool | PromisePool): Pool | PoolOptions {
  const source = Object(typeof database === 'string' ? { uri: database } : database) as PoolOptions & {
    pool?: unknown;
  };
  if (isPool(source.pool)) return source.pool;
  if (isPool(source)) return source;
  if ('query' in source || !(source.uri || source.host || source.socketPath || source.stream)) {
    throw new LockUsageError(
      'MySqlLockStore needs a mysql2 pool, a mysql:// URL, or pool options with a "uri" or a "host". ' +
        'Is an environment variable unset?',
    );
  }
  return source.uri ? { ...source, uri: validateTlsParameters(validateUrl(source.uri.trim()), source) } : { ...source };
}

/** No message repeats the URL, which may hold a password. */
function validateUrl(url: string): string {
  try {
    const { protocol, hostname, pathname, hash, href } = new URL(url);
    decodeURIComponent(href);
    // An @ after the host shows that a part of the password has been taken for the port.
    if (/^(mysql2?|mariadb):$/.test(protocol) && hostname && !(pathname + hash).includes('@')) return url;
  } catch {
    // The error would show the URL.
  }
  throw new LockUsageError(
    'A MySQL URL must look like mysql://user:password@host:3306/database. Percent-encode any / ? # or % in its password.',
  );
}

/** mysql2 ignores the TLS parameters of other clients, and would connect without TLS. */
function validateTlsParameters(url: string, { ssl }: PoolOptions): string {
  for (const [name, value] of new URL(url).searchParams) {
    const isUnsupported = name === 'ssl' ? /^(true|1)$/i.test(value) : /^(use|require)?(ssl|tls)/i.test(name) && !ssl;
    if (isUnsupported && !/^(false|disabled?|prefer(red)?)$/i.test(value)) {
      throw new LockUsageError(
        `mysql2 does not support the URL parameter ${JSON.stringify(name)} as given. For TLS, replace it with ssl={}, or pass ` +
          '{ uri, ssl: { ca } }.',
      );
    }
  }
  return url;
}
