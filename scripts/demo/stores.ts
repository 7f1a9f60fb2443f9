import { startMongoReplicaSet } from '../../tools/servers/mongodb.js';
import { startMySql } from '../../tools/servers/mysql.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { findRedis, startRedis } from '../../tools/servers/redis.js';
import { type ServerProcess, startAll } from '../../tools/servers/server-process.js';
import { startZooKeeper } from '../../tools/servers/zookeeper.js';

/** Running servers, and the variables that point the shop at them. */
export interface Backend {
  database: ServerProcess;
  lockServers: ServerProcess[];
  env: { DATABASE_URL: string; LOCK_STORE: string; LOCK_URL: string };
}

/** Each starts the servers of its locks. The shop's rows are in another Redis. */
const LOCK_SERVERS = {
  redis: async () => [await startRedis()],
  redlock: () => startAll([startRedis(), startRedis(), startRedis()]),
  postgres: async () => [await startPostgres({ settings: { max_connections: 300 } })],
  mysql: async () => [await startMySql()],
  mongodb: async () => (await startMongoReplicaSet()).servers,
  zookeeper: async () => [await startZooKeeper()],
};

export type Store = keyof typeof LOCK_SERVERS | 'memory';

/** Returns the store that `--store` names. The default is Redis, or memory if Redis is unavailable. */
export async function chooseStore(name: string | undefined): Promise<Store> {
  const names = [...Object.keys(LOCK_SERVERS), 'memory'];
  if (name !== undefined) {
    if (names.includes(name)) return name as Store;
    throw new Error(`--store must be one of ${names.join(', ')}, not "${name}".`);
  }
  try {
    await findRedis();
    return 'redis';
  } catch (error) {
    console.log(`${(error as Error).message}\nWith no Redis, this runs in one process, on the memory store.\n`);
    return 'memory';
  }
}

export async function startBackend(store: keyof typeof LOCK_SERVERS): Promise<Backend> {
  const database = await startRedis();
  const lockServers = await LOCK_SERVERS[store]();
  const addresses = lockServers.map((server) => ('url' in server ? server.url : server.connectString));
  const env = { DATABASE_URL: database.url, LOCK_STORE: store, LOCK_URL: addresses.join(',') };
  return { database, lockServers, env };
}
