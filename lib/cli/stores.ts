import { unescape } from 'node:querystring';
import { Cluster, type Redis } from 'ioredis';
import type { LockStore } from '../core/contract/store.js';
import { LockUsageError } from '../errors.js';
import { RedisLockStore } from '../stores/redis/redis.store.js';
import { RedisConfig } from '../stores/redis/source.js';
import { RedlockStore } from '../stores/redlock/redlock.store.js';

/** The options that only one kind of store has. */
export interface StoreOptions {
  cluster?: boolean;
  schema?: string;
  table?: string;
  collection?: string;
}

interface StoreKind {
  readonly scheme: RegExp;
  /** The package that it needs. */
  readonly driver: string;
  readonly option?: keyof StoreOptions;
  /** The store creates no table: a mistyped database is to be an error, not an empty list. */
  create(url: string, options: StoreOptions): LockStore | Promise<LockStore>;
}

export const SCHEMES = 'redis://, rediss://, postgres://, mysql://, mongodb://, mongodb+srv:// or zookeeper://';

/** Drivers are optional, so each is loaded only for its own URLs. */
const KINDS: StoreKind[] = [
  { scheme: /^rediss?:\/\//i, driver: 'ioredis', option: 'cluster', create: createRedis },
  {
    scheme: /^postgres(ql)?:\/\//i,
    driver: 'pg',
    option: 'schema',
    async create(url, { schema }) {
      const { PostgresLockStore } = await import('../stores/postgres/index.js');
      return new PostgresLockStore(url, { schema, createSchema: false, listen: false });
    },
  },
  {
    scheme: /^(mysql2?|mariadb):\/\//i,
    driver: 'mysql2',
    option: 'table',
    async create(url, { table }) {
      const { MySqlLockStore } = await import('../stores/mysql/index.js');
      return new MySqlLockStore(url, { table, createTable: false });
    },
  },
  {
    scheme: /^mongodb(\+srv)?:\/\//i,
    driver: 'mongodb',
    option: 'collection',
    async create(url, { collection }) {
      const { MongoLockStore } = await import('../stores/mongodb/index.js');
      return new MongoLockStore(url, { collection });
    },
  },
  {
    scheme: /^zookeeper:\/\//i,
    driver: 'node-zookeeper-client',
    async create(url) {
      const { ZooKeeperLockStore } = await import('../stores/zookeeper/index.js');
      const [, user, secret, connectString] = /^\w+:\/\/(?:([^:]*):(.*)@)?(.*)$/s.exec(url)!;
      const auth = user === undefined ? undefined : { username: unescape(user), password: unescape(secret) };
      return new ZooKeeperLockStore(connectString, { auth });
    },
  },
];

export function isStoreUrl(text: string): boolean {
  return findStoreKind(text.trim()) !== undefined;
}

/** The store that a URL names. */
export async function createStore(url: string, options: StoreOptions): Promise<LockStore> {
  const kind = findStoreKind(url);
  if (!kind) throw new LockUsageError(`The URL must start with ${SCHEMES}.`);
  const misplaced = Object.keys(options).find((option) => option !== kind.option);
  if (misplaced) throw new LockUsageError(`The option --${misplaced} is for another kind of store.`);
  try {
    return await kind.create(url, options);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new LockUsageError(`This URL needs the package ${kind.driver}. Run the command in your app's directory.`);
  }
}

function findStoreKind(url: string): StoreKind | undefined {
  return KINDS.find(({ scheme }) => scheme.test(url));
}

function createRedis(url: string, { cluster }: StoreOptions): LockStore {
  const urls = url.split(/\s*,\s*(?=rediss?:\/\/)/i);
  if (!cluster) return urls.length > 1 ? new RedlockStore(urls) : new RedisLockStore(url);
  const nodes = urls.map((node) => (new RedisConfig(node).client as Redis).options);
  const { username, password, tls } = nodes[0];
  const addresses = nodes.map(({ host, port }) => ({ host, port }));
  return new RedisLockStore(new Cluster(addresses, { lazyConnect: true, redisOptions: { username, password, tls } }));
}
