import { HOST } from './ports.js';
import { type RedisServer, startRedis, startReplica } from './redis-server.js';
import { startAll, stopAll } from './server-process.js';
import { waitUntil } from './wait-until.js';

const GROUP_NAME = 'locks';

export interface SentinelOptions {
  replicas?: number;
  sentinels?: number;
  downAfter?: number;
  args?: string[];
}

export class SentinelGroup {
  /** ioredis options that reach the current primary. */
  readonly options: { name: string; sentinels: { host: string; port: number }[] };

  constructor(
    /** The first primary, then its replicas. */
    readonly nodes: RedisServer[],
    readonly sentinels: RedisServer[],
  ) {
    this.options = { name: GROUP_NAME, sentinels: sentinels.map(({ host, port }) => ({ host, port })) };
  }

  /** The primary, once all running sentinels name the same one. */
  primary(): Promise<RedisServer> {
    return waitUntil(async () => {
      const running = this.sentinels.filter((sentinel) => sentinel.running);
      const reportedAddresses = await Promise.all(
        running.map(({ client }) => client.call('SENTINEL', 'get-master-addr-by-name', GROUP_NAME)),
      );
      return this.nodes.find(({ port }) =>
        (reportedAddresses as string[][]).every((address) => Number(address[1]) === port),
      );
    });
  }

  /** Kills the primary, and resolves with the one that the sentinels promote. */
  async failover(): Promise<RedisServer> {
    const oldPrimary = await this.primary();
    await oldPrimary.kill();
    await waitUntil(async () => (await this.primary()) !== oldPrimary, 50_000);
    return this.primary();
  }

  /** Has a sentinel replace a healthy primary, and resolves with the new one. */
  async plannedFailover(): Promise<RedisServer> {
    const oldPrimary = await this.primary();
    await waitUntil(() => this.sentinels[0].client.call('SENTINEL', 'FAILOVER', GROUP_NAME), 50_000);
    await waitUntil(async () => (await this.primary()) !== oldPrimary, 50_000);
    return this.primary();
  }

  stop(): Promise<void> {
    return stopAll([...this.sentinels, ...this.nodes]);
  }
}

/** Starts a primary, its replicas, and sentinels that mark it as down after `downAfter` ms without a reply. */
export async function startSentinel({
  replicas = 2,
  sentinels = 3,
  downAfter = 1_000,
  args = [],
}: SentinelOptions = {}): Promise<SentinelGroup> {
  const primary = await startRedis({ args });
  const replicaServers = await startAll(Array.from({ length: replicas }, () => startReplica(primary, { args })));
  const config = [
    `sentinel monitor ${GROUP_NAME} ${HOST} ${primary.port} ${Math.floor(sentinels / 2) + 1}`,
    `sentinel down-after-milliseconds ${GROUP_NAME} ${downAfter}`,
    `sentinel failover-timeout ${GROUP_NAME} 3000`,
  ];
  const sentinelServers = await startAll(
    Array.from({ length: sentinels }, () => startRedis({ config, args: ['--sentinel'] })),
  );
  for (const { client } of sentinelServers) {
    await waitUntil(async () => (await client.info()).includes(`slaves=${replicas},sentinels=${sentinels}`));
  }
  return new SentinelGroup([primary, ...replicaServers], sentinelServers);
}
