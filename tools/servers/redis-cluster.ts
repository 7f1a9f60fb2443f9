import { findFreePort, HOST } from './ports.js';
import { type RedisServer, startRedis, waitUntilReplicating } from './redis-server.js';
import { startAll, stopAll } from './server-process.js';
import { waitUntil } from './wait-until.js';

const SLOT_COUNT = 16_384;
const PRIMARY_COUNT = 3;
/** Before Redis 7 the cluster bus can only be this far above the client port. */
const BUS_OFFSET = 10_000;

type SlotRange = [first: number, last: number, primary: [host: string, port: number], ...replicas: unknown[]];

/** A slot migration in progress. Until `finish`, the source replies ASK for keys that it does not have. */
export interface Migration {
  source: RedisServer;
  target: RedisServer;
  /** Moves up to `count` keys, and returns how many it moved. */
  moveKeys(count?: number): Promise<number>;
  /** Moves the remaining keys and assigns the slot to `target`. */
  finish(): Promise<void>;
}

export interface ClusterOptions {
  replicas?: number;
  nodeTimeout?: number;
  args?: string[];
}

export class RedisCluster {
  /** The first argument of ioredis's `Cluster`. */
  readonly seeds: { host: string; port: number }[];

  /** `nodes` holds the first primaries, then their replicas. */
  constructor(readonly nodes: RedisServer[]) {
    this.seeds = nodes.map(({ host, port }) => ({ host, port }));
  }

  getSlot(key: string): Promise<number> {
    return this.running[0].client.cluster('KEYSLOT', key);
  }

  /** The running primary of a slot, once all running nodes agree on it. */
  getPrimary(slot: number): Promise<RedisServer> {
    return waitUntil(async () => {
      const views = await Promise.all(this.running.map(getSlotRanges));
      const ports = views.map((ranges) => ranges.find(([first, last]) => first <= slot && slot <= last)?.[2][1]);
      return this.running.find((node) => ports.every((port) => port === node.port));
    }, 50_000);
  }

  async primaries(): Promise<RedisServer[]> {
    const roles = await Promise.all(this.running.map(({ client }) => client.role()));
    return this.running.filter((_, index) => roles[index][0] === 'master');
  }

  /** Starts to move a slot, by default to any other primary. */
  async beginMigration(slot: number, to?: RedisServer): Promise<Migration> {
    const source = await this.getPrimary(slot);
    const target = to ?? (await this.primaries()).find((node) => node !== source)!;
    const [sourceId, targetId] = await Promise.all([getNodeId(source), getNodeId(target)]);
    await target.client.cluster('SETSLOT', slot, 'IMPORTING', sourceId);
    await source.client.cluster('SETSLOT', slot, 'MIGRATING', targetId);

    const moveKeys = async (count = 1_000): Promise<number> => {
      const keys = (await source.client.callBuffer('CLUSTER', 'GETKEYSINSLOT', slot, count)) as Buffer[];
      if (keys.length > 0) await source.client.call('MIGRATE', HOST, target.port, '', 0, 5_000, 'KEYS', ...keys);
      return keys.length;
    };
    const finish = async (): Promise<void> => {
      await waitUntil(async () => (await moveKeys()) === 0);
      for (const node of new Set([target, source, ...(await this.primaries())])) {
        await node.client.cluster('SETSLOT', slot, 'NODE', targetId);
      }
      await waitUntil(async () => (await this.getPrimary(slot)) === target);
    };
    return { source, target, moveKeys, finish };
  }

  /** Moves a slot with its keys, and resolves with its new primary. */
  async migrateSlot(slot: number, to?: RedisServer): Promise<RedisServer> {
    const migration = await this.beginMigration(slot, to);
    await migration.finish();
    return migration.target;
  }

  /** Kills a slot's primary, and resolves with the replica that takes over. */
  async failover(slot: number): Promise<RedisServer> {
    await (await this.getPrimary(slot)).kill();
    const promoted = await this.getPrimary(slot);
    await this.waitUntilHealthy();
    return promoted;
  }

  /** Has a replica replace the healthy primary of a slot, and resolves with it. */
  async plannedFailover(slot: number): Promise<RedisServer> {
    const info = await (await this.getPrimary(slot)).client.info('replication');
    const replica = this.running.find(({ port }) => info.includes(`,port=${port},`))!;
    await waitUntil(() => replica.client.cluster('FAILOVER'));
    await waitUntil(async () => (await this.getPrimary(slot)) === replica);
    return replica;
  }

  async waitUntilHealthy(): Promise<void> {
    for (const { client } of this.running) {
      await waitUntil(async () => (await client.cluster('INFO')).includes('cluster_state:ok'));
    }
  }

  stop(): Promise<void> {
    return stopAll(this.nodes);
  }

  private get running(): RedisServer[] {
    return this.nodes.filter((node) => node.running);
  }
}

/** Starts three primaries with `replicas` replicas each. A node silent for `nodeTimeout` ms counts as failed. */
export async function startCluster({
  replicas = 0,
  nodeTimeout = 1_500,
  args = [],
}: ClusterOptions = {}): Promise<RedisCluster> {
  const config = ['cluster-enabled yes', `cluster-node-timeout ${nodeTimeout}`, 'cluster-replica-validity-factor 0'];
  const startNode = async (): Promise<RedisServer> =>
    startRedis({ args, config, port: await findFreePort(BUS_OFFSET) });
  const nodes = await startAll(Array.from({ length: PRIMARY_COUNT * (1 + replicas) }, startNode));
  const cluster = new RedisCluster(nodes);

  for (const [index, { client }] of nodes.entries()) {
    await client.cluster('SET-CONFIG-EPOCH', index + 1);
    if (index < PRIMARY_COUNT) await client.cluster('ADDSLOTS', getInitialSlots(index));
    for (const { port } of nodes.slice(0, index)) await client.cluster('MEET', HOST, port);
  }
  await Promise.all(
    nodes.slice(PRIMARY_COUNT).map((replica, index) => attachReplica(nodes[index % PRIMARY_COUNT], replica)),
  );
  for (const { client } of nodes) {
    // Gossip marks a node as a replica before it is known whose. Until then, that replica wins no election.
    const countKnownReplicas = async (): Promise<number> =>
      String(await client.cluster('NODES')).split(/slave [\da-f]{40} /).length - 1;
    await waitUntil(async () => (await countKnownReplicas()) === PRIMARY_COUNT * replicas);
  }
  await cluster.waitUntilHealthy();
  return cluster;
}

/** Starts one node that has every slot. Reached as a plain server, it is one address that checks slots. */
export async function startOneNodeCluster(): Promise<RedisServer> {
  const node = await startRedis({ config: ['cluster-enabled yes'], port: await findFreePort(BUS_OFFSET) });
  await node.client.cluster('ADDSLOTS', [...Array(SLOT_COUNT).keys()]);
  await new RedisCluster([node]).waitUntilHealthy();
  return node;
}

async function attachReplica(primary: RedisServer, replica: RedisServer): Promise<void> {
  const id = await getNodeId(primary);
  await waitUntil(() => replica.client.cluster('REPLICATE', id));
  // A replica that has never received a write does not stand for election.
  await waitUntilReplicating(primary, replica);
}

function getInitialSlots(primary: number): number[] {
  return [...Array(SLOT_COUNT).keys()].filter((slot) => Math.floor((slot * PRIMARY_COUNT) / SLOT_COUNT) === primary);
}

function getSlotRanges({ client }: RedisServer): Promise<SlotRange[]> {
  return client.call('CLUSTER', 'SLOTS') as Promise<SlotRange[]>;
}

function getNodeId({ client }: RedisServer): Promise<string> {
  return client.cluster('MYID');
}
