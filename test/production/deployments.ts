import { startProxy } from '../../tools/servers/proxy.js';
import { type RedisServer, startCluster, startRedis, startSentinel } from '../../tools/servers/redis.js';
import { startAll, stopAll } from '../../tools/servers/server-process.js';
import { type Address, createRedisStore, type Topology } from '../support/redis-address.js';
import type { Scenario } from '../support/scenario.js';

export const TOPOLOGIES = ['redis', 'sentinel', 'cluster', 'redlock'] as const;

/** The servers of one topology. */
export class Deployment {
  readonly address: Address;

  constructor(
    store: Topology,
    readonly servers: RedisServer[],
    /** Those that grant locks. */
    readonly primaries = servers,
    private readonly group?: { options: Address['sentinel']; stop(): Promise<void> },
  ) {
    this.address = { store, sentinel: group?.options, routes: servers.map(({ port }) => ({ port, via: port })) };
  }

  startApps(scenario: Scenario, count: number) {
    return Promise.all(Array.from({ length: count }, () => scenario.app({ store: createRedisStore(this.address) })));
  }

  /** An app that reaches each server through a proxy of its own. */
  async startProxiedApp(scenario: Scenario) {
    const proxies = (await Promise.all(this.servers.map(startProxy))).map((proxy) => scenario.use(proxy));
    const routes = this.servers.map(({ port }, index) => ({ port, via: proxies[index].port }));
    return { proxies, locks: await scenario.app({ store: createRedisStore({ ...this.address, routes }) }) };
  }

  stop() {
    return this.group?.stop() ?? stopAll(this.servers);
  }
}

/** No server is replaced for being slow, so a loaded machine causes no failover. */
export async function startDeployment(topology: Topology): Promise<Deployment> {
  switch (topology) {
    case 'redis':
      return new Deployment(topology, [await startRedis()]);
    case 'sentinel': {
      const group = await startSentinel({ replicas: 1, sentinels: 1, downAfter: 30_000 });
      return new Deployment(topology, group.nodes, [group.nodes[0]], group);
    }
    case 'cluster':
      return new Deployment(topology, (await startCluster({ nodeTimeout: 15_000 })).nodes);
    case 'redlock':
      return new Deployment(topology, await startAll([startRedis(), startRedis(), startRedis()]));
  }
}

/** Shares deployments between the tests of one file that inject no server fault. Each starts on first use. */
export function createDeploymentCache() {
  const started: Partial<Record<Topology, Promise<Deployment>>> = {};
  afterAll(async () => stopAll(await Promise.all(Object.values(started))));
  return (topology: Topology) => (started[topology] ??= startDeployment(topology));
}
