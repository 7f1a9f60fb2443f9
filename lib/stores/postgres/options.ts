import pg, { type ClientConfig, type Pool, type PoolConfig } from 'pg';
import { LockUsageError } from '../../errors.js';
import { ANY_VALUE_RULE, validateOptions, createEnumRule, type OptionRules } from '../../util/option-rules.js';
import { DEFAULT_SCHEMA, IDENTIFIER_RULE, lockSchemaSql } from './sql/schema.js';

/** Options of `PostgresLockStore`. */
export interface PostgresLockStoreOptions {
  /** The schema that holds the locks. `search_path` plays no part. Default: `'nestjs_locked'`. */
  schema?: string;
  /** Whether to run `lockSchemaSql()` when something of it is missing. Default: `true`. */
  createSchema?: boolean;
  /**
   * Where waiters LISTEN for hints. By default that is the store's own address, unless a pooler answers there.
   * Behind a pooler, give a direct URL or config for the same database. With `false`, waiters only poll.
   */
  listen?: string | ClientConfig | false;
}

/** Returns the config for a new connection, with the credentials of that moment. */
export type ConfigSource = () => PoolConfig;

/** The store's arguments, checked. */
export interface Settings {
  database: ConfigSource;
  /** Quoted for SQL. */
  schema: string;
  /** The SQL that creates the schema, if the store may run it. */
  schemaSql: string | undefined;
  /** `isExplicit` is true if the user named this address for listening, so it is tried even if it is a pooler's. */
  listen: { config: ConfigSource; isExplicit: boolean } | undefined;
}

const POOL_OPTION_NAMES = ['min', 'max', 'maxUses', 'idleTimeoutMillis', 'allowExitOnIdle', 'log'];

const RULES: OptionRules = new Map([
  ['schema', IDENTIFIER_RULE],
  ['createSchema', createEnumRule(true, false)],
  ['listen', ANY_VALUE_RULE],
]);

/** Checks the arguments of `new PostgresLockStore()`. No message repeats an address, which may hold a password. */
export function resolveSettings(target: string | PoolConfig | Pool, options: PostgresLockStoreOptions): Settings {
  const database = isPool(target)
    ? () => getPoolConfig(target)
    : toConfigSource(target, 'PostgresLockStore needs a pg Pool, a postgres:// URL, or a config');
  validateOptions(options, RULES, 'PostgresLockStore');
  const { schema = DEFAULT_SCHEMA, createSchema = true, listen } = options;
  return {
    database,
    schema: pg.escapeIdentifier(schema),
    schemaSql: createSchema ? lockSchemaSql({ schema }) : undefined,
    listen: resolveListen(listen, database),
  };
}

/** Checks the shape, since the pool may come from another copy of pg. */
function isPool(target: unknown): target is Pool {
  return typeof target === 'object' && target !== null && 'connect' in target && 'idleCount' in target;
}

function resolveListen(listen: PostgresLockStoreOptions['listen'], database: ConfigSource): Settings['listen'] {
  if (listen === false) return undefined;
  if (listen !== undefined) {
    const expected = 'The PostgreSQL option "listen" must be false, a postgres:// URL, or a config';
    return { config: toConfigSource(listen, expected), isExplicit: true };
  }
  return { config: database, isExplicit: false };
}

/** Returns the settings of a pool's connections, without those that size and recycle the pool. */
function getPoolConfig(pool: Pool): PoolConfig {
  const { options, Client } = pool as Pool & Pick<PoolConfig, 'Client'>;
  const entries = Object.entries(options).filter(([name]) => !POOL_OPTION_NAMES.includes(name));
  return { ...Object.fromEntries(entries), ...getCredentials(options), Client };
}

/** pg fills a missing address in from the environment or with localhost, where each host would lock by itself. */
function toConfigSource(target: string | PoolConfig, expected: string): ConfigSource {
  const config = typeof target === 'string' ? { connectionString: target } : target;
  const isConfig = typeof config === 'object' && config !== null && !('connect' in config);
  if (!isConfig || !(config.connectionString || config.host || config.stream)) {
    throw new LockUsageError(`${expected} with a "connectionString" or a "host". Is an environment variable unset?`);
  }
  // A copy, so that a later change of the user's object cannot move some of the locks to another database.
  const configCopy = { ...config };
  configCopy.connectionString &&= validateUrl(String(configCopy.connectionString).trim());
  // Where no database is named, the user's name is the database's too.
  return () => ({
    ...configCopy,
    ...getCredentials(config),
    user: configCopy.database ? config.user : configCopy.user,
  });
}

/** The options of a pool hide the password from a spread. */
function getCredentials({ password, ssl }: PoolConfig): PoolConfig {
  return { password, ssl };
}

function validateUrl(connectionString: string): string {
  if (!/^((postgres|postgresql|pg):\/\/|socket:|\/)./i.test(connectionString)) {
    throw new LockUsageError('A PostgreSQL URL must look like postgres://user:password@host:5432/database.');
  }
  try {
    new pg.Client({ connectionString });
  } catch (error) {
    throw new LockUsageError(
      `pg cannot use the PostgreSQL URL (${(error as Error).message}). Percent-encode any / ? # or % in its password.`,
    );
  }
  return connectionString;
}
