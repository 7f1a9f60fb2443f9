// The servers of a scenario.
import { readFileSync } from 'node:fs';
import { startMongoReplicaSet } from '../tools/servers/mongodb.js';
import { DURABLE_MYSQL, startMySql } from '../tools/servers/mysql.js';
import { startPostgres } from '../tools/servers/postgres.js';
import { type RedisServer, startCluster, startRedis, startReplica } from '../tools/servers/redis.js';
import { type ServerProcess, startAll } from '../tools/servers/server-process.js';
import { startZooKeeper } from '../tools/servers/zookeeper.js';
import type { Address } from './job.js';
import { sum } from './statistics.js';

const MICROSECONDS_PER_TICK = 10_000;

export interface ServerDeployment {
  address: Address;
  /** The lock servers' product and version. */
  version: string;
  /** The Redis that bodies work on. */
  data: RedisServer;
  servers: ServerProcess[];
  /** Returns the lock servers' cumulative CPU time, in µs. */
  cpu(): number | Promise<number>;
  /** Returns the lock servers' cumulative request count. Undefined if the clients count the requests. */
  requests?(): Promise<number>;
}

export const DEPLOYMENTS = {
  async redis(args: string[] = []): Promise<ServerDeployment> {
    const server = await startRedis({ args });
    return createRedisDeployment([server], server, { store: 'redis', urls: [server.url] });
  },

  evicting: (): Promise<ServerDeployment> =>
    DEPLOYMENTS.redis(['--maxmemory', '1gb', '--maxmemory-policy', 'volatile-lru']),

  async replicated(): Promise<ServerDeployment> {
    const primary = await startRedis();
    const nodes = [primary, await startReplica(primary)];
    return createRedisDeployment(nodes, primary, { store: 'redis', urls: [primary.url], replicas: 1 });
  },

  async redlock(): Promise<ServerDeployment> {
    const nodes = await startAll([startRedis(), startRedis(), startRedis()]);
    return createRedisDeployment(nodes, nodes[0], { store: 'redlock', urls: nodes.map(({ url }) => url) });
  },

  async cluster(): Promise<ServerDeployment> {
    const { nodes } = await startCluster({ nodeTimeout: 15_000 });
    return createRedisDeployment(nodes, await startRedis(), { store: 'cluster', urls: nodes.map(({ url }) => url) });
  },

  async postgres(): Promise<ServerDeployment> {
    // A peer's every failed attempt is an error, whose logging must not count against it.
    const server = await startPostgres({ settings: { fsync: 'on', max_connections: 300, log_min_messages: 'fatal' } });
    const [{ server_version: version }] = await server.query<{ server_version: string }>('SHOW server_version');
    return createDeployment(server, { store: 'postgres', urls: [server.url] }, `PostgreSQL ${version.split(' ')[0]}`);
  },

  async mysql(): Promise<ServerDeployment> {
    const server = await startMySql({ settings: DURABLE_MYSQL });
    const [{ version }] = await server.query<{ version: string }>('SELECT VERSION() AS version');
    return {
      ...(await createDeployment(server, { store: 'mysql', urls: [server.url] }, `MySQL ${version}`)),
      requests: async () =>
        Number((await server.query<{ Value: string }>("SHOW GLOBAL STATUS LIKE 'Questions'"))[0].Value),
    };
  },

  async mongodb(): Promise<ServerDeployment> {
    type Status = { version: string; network: { numRequests: number } };
    const { url, servers } = await startMongoReplicaSet({ members: 1 });
    const getStatus = (): Promise<Status> => servers[0].command({ serverStatus: 1 }) as Promise<Status>;
    return {
      ...(await createDeployment(
        servers[0],
        { store: 'mongodb', urls: [url] },
        `MongoDB ${(await getStatus()).version}`,
      )),
      requests: async () => (await getStatus()).network.numRequests,
    };
  },

  async zookeeper(): Promise<ServerDeployment> {
    // Without these, a server started for tests would neither flush nor compile its hot code.
    const server = await startZooKeeper({ settings: { forceSync: 'yes' }, jvmArgs: ['-XX:TieredStopAtLevel=4'] });
    const version = /zk_version\s+([\d.]+)/.exec(await server.command('mntr'))![1];
    return {
      ...(await createDeployment(server, { store: 'zookeeper', urls: [server.connectString] }, `ZooKeeper ${version}`)),
      requests: async () => sumMatches(await server.command('mntr'), /^zk_packets_received\s+(\d+)/gm),
    };
  },
};

export type DeploymentName = keyof typeof DEPLOYMENTS;

async function createDeployment(server: ServerProcess, address: Address, version: string): Promise<ServerDeployment> {
  const data = await startRedis();
  return { address, version, data, servers: [server, data], cpu: () => readProcessTreeCpu(server.pid) };
}

async function createRedisDeployment(
  nodes: RedisServer[],
  data: RedisServer,
  address: Address,
): Promise<ServerDeployment> {
  const readInfo = async (section: string): Promise<string> =>
    (await Promise.all(nodes.map(({ client }) => client.info(section)))).join('');
  return {
    address,
    version: `Redis ${/redis_version:(\S+)/.exec(await readInfo('server'))![1]}`,
    data,
    servers: [...new Set([...nodes, data])],
    cpu: async () => sumMatches(await readInfo('cpu'), /^used_cpu_(?:sys|user):([\d.]+)/gm) * 1e6,
  };
}

function sumMatches(text: string, pattern: RegExp): number {
  return sum([...text.matchAll(pattern)].map((match) => Number(match[1])));
}

/** The CPU time of a process and its children, past and present, from Linux's /proc. */
function readProcessTreeCpu(pid: number): number {
  try {
    const ticks = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1)!.split(' ').slice(11, 15);
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
    return sum(ticks.map(Number)) * MICROSECONDS_PER_TICK + sum(children.map(Number).map(readProcessTreeCpu));
  } catch {
    return 0; // The process has exited, and its parent's CPU time includes it.
  }
}
