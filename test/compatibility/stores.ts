import { startMongo } from '../../tools/servers/mongodb.js';
import { type MySqlServer, startMariaDb, startMySql } from '../../tools/servers/mysql.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { startCluster, startRedis, startSentinel } from '../../tools/servers/redis.js';
import { startAll, stopAll } from '../../tools/servers/server-process.js';
import { startZooKeeper } from '../../tools/servers/zookeeper.js';
import type { StoreConfig } from './pod-main.js';

/** The running servers of one store. */
export interface Deployment {
  /** Returns the configuration of an unused key prefix, database or chroot called `name`. */
  createNamespace(name: string): StoreConfig | Promise<StoreConfig>;
  stop(): Promise<void>;
}

export type StoreName = keyof typeof DEPLOYMENT_FACTORIES;

export const DEPLOYMENT_FACTORIES = {
  async Redis() {
    const server = await startRedis();
    return createRedisDeployment('redis', server.url, () => server.stop());
  },

  async Sentinel() {
    const group = await startSentinel({ replicas: 1, sentinels: 1, downAfter: 30_000 });
    return createRedisDeployment('redis', group.options, () => group.stop());
  },

  async Cluster() {
    const cluster = await startCluster({ nodeTimeout: 15_000 });
    return createRedisDeployment('cluster', cluster.seeds, () => cluster.stop());
  },

  async Redlock() {
    const nodes = await startAll([startRedis(), startRedis(), startRedis()]);
    const urls = nodes.map(({ url }) => url);
    return createRedisDeployment('redlock', urls, () => stopAll(nodes));
  },

  async PostgreSQL() {
    const server = await startPostgres({ settings: { max_connections: 200 } });
    return {
      async createNamespace(name) {
        await server.query(`CREATE DATABASE "${name}"`);
        return { type: 'postgres', source: replaceDatabase(server.url, name) };
      },
      stop: () => server.stop(),
    };
  },

  async ZooKeeper() {
    const server = await startZooKeeper();
    return {
      createNamespace: (name) => ({ type: 'zookeeper', source: `${server.connectString}/${name}` }),
      stop: () => server.stop(),
    };
  },

  MySQL: async () => createMySqlDeployment(await startMySql()),

  MariaDB: async () => createMySqlDeployment(await startMariaDb()),

  async MongoDB() {
    const server = await startMongo();
    return {
      createNamespace: (name) => ({ type: 'mongodb', source: replaceDatabase(server.url, name) }),
      stop: () => server.stop(),
    };
  },
} satisfies Record<string, () => Promise<Deployment>>;

function createRedisDeployment(type: StoreConfig['type'], source: unknown, stop: () => Promise<void>): Deployment {
  return { createNamespace: (name) => ({ type, source, prefix: `${name}:` }), stop };
}

function createMySqlDeployment(server: MySqlServer): Deployment {
  return {
    async createNamespace(name) {
      await server.query(`CREATE DATABASE \`${name}\``);
      return { type: 'mysql', source: replaceDatabase(server.url, name) };
    },
    stop: () => server.stop(),
  };
}

function replaceDatabase(url: string, database: string): string {
  return Object.assign(new URL(url), { pathname: `/${database}` }).href;
}
