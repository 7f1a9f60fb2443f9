import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { RedisLockStore, RedlockStore } from 'nestjs-locked';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { startRedisProxy } from '../../tools/servers/redis-proxy.js';
import { startCluster, startOneNodeCluster, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { registerCleanup } from '../support/apps.js';
import { closeAfterTest } from './apps.js';

type Server = Awaited<ReturnType<typeof startRedis>>;
const JOINS_QUEUE = { joinsQueue: true };

/** A connection that is past the grace, and that receives notifications. */
async function connectClient({ url }: { url: string }) {
  const client = new DirectClient(new RedisLockStore(url), 'lock:', 15_000);
  registerCleanup(() => client.dispose());
  const held = client.createClaim();
  await client.expectGrant(held);
  await waitUntil(async () => {
    const claim = client.createClaim(held.key, JOINS_QUEUE);
    const [result] = await Promise.all([client.acquireOnce(claim), client.release(claim)]);
    return result.status === 'busy' && result.heartbeatMs! > 250;
  });
  await client.release(held);
  return client;
}

async function createFixture() {
  const server = closeAfterTest(await startRedis());
  return { server, clients: await Promise.all([connectClient(server), connectClient(server), connectClient(server)]) };
}

/** The commands that the server runs for the work, those in scripts included. */
async function countCommands({ client }: Server, work: () => Promise<unknown>) {
  await client.config('RESETSTAT');
  await work();
  const counts = [...(await client.info('commandstats')).matchAll(/cmdstat_([\w|]+):calls=(\d+)/g)];
  return Object.fromEntries(counts.map(([, name, calls]) => [name, Number(calls)]));
}

const sumCounts = (counts: Record<string, number>) => Object.values(counts).reduce((total, count) => total + count);

describe('operations that share their commands', () => {
  /** While a sweep is due, every operation goes to its verb. */
  const postponeSweep = ({ client }: Server) => client.hset('lock:\0state', 'sweep', Date.now() + 60_000);

  it.concurrent('keep a renewed lease through eviction, past its first end', async () => {
    const { server, clients } = await createFixture();
    const [holder, competitor] = clients;
    await server.client.config('SET', 'maxmemory-policy', 'volatile-lru');
    await postponeSweep(server);
    const claim = holder.createClaim('key', { ttlMs: 500 });
    const [, renewed] = await Promise.all([holder.expectGrant(claim), holder.renew({ ...claim, minHoldMs: 60_000 })]);
    await sleep(600);
    await server.client.del('lock:key');
    expect([renewed, await competitor.probeKey('key')]).toEqual([true, 'busy']);
  });

  it.concurrent('serve the waiter of each key that they release', async () => {
    const [holder, waiter] = (await createFixture()).clients;
    const held = await Promise.all([holder.holdKey(), holder.holdKey()]);
    const queued = await Promise.all(held.map(({ key }) => waiter.joinQueue(key)));
    await Promise.all(held.map(holder.release));
    await waitUntil(() => queued.every(({ owner }) => waiter.directGrants.has(owner)));
    expect([...waiter.directGrants.keys()]).toEqual(queued.map(({ owner }) => owner));
  });

  it.concurrent("write Redlock's token back to a node whose counter is behind", async () => {
    const nodes = await Promise.all([1, 2].map(async () => closeAfterTest(await startRedis())));
    const client = new DirectClient(new RedlockStore(nodes.map(({ url }) => url)), 'lock:', 15_000);
    registerCleanup(() => client.dispose());
    await client.holdKey();
    await Promise.all(nodes.map(postponeSweep));
    await nodes[0].client.set('lock:\0tokens', (Date.now() + 3_600_000) * 1_000);
    const { token } = await client.holdKey();
    expect(Number(await nodes[1].client.get('lock:\0tokens'))).toBeGreaterThanOrEqual(token);
  });
});

describe('waiting on Redis', () => {
  it.concurrent('costs as much with 2,000 waiters as with 5', async () => {
    const { server, clients } = await createFixture();
    const [holder, waitingClient] = clients;
    const measureCommandCount = async (count: number) => {
      const held = holder.createClaim();
      await holder.expectGrant(held);
      const waiters = Array.from({ length: count }, () => waitingClient.createClaim(held.key, JOINS_QUEUE));
      await Promise.all(waiters.map(waitingClient.acquireOnce));
      await Promise.all(waiters.map(waitingClient.acquireOnce));
      // A sweep has its own pace.
      await server.client.hset('lock:\0state', 'sweep', Date.now() + 1_000);
      const commands = await countCommands(server, async () => {
        await waitingClient.acquireOnce(waiters.at(-1)!);
        await holder.release(held);
      });
      await waitUntil(() => waitingClient.directGrants.has(waiters[0].owner));
      return sumCounts(commands);
    };
    const baselineCount = await measureCommandCount(5);
    expect(baselineCount).toBeLessThan(70);
    expect(await measureCommandCount(2_000)).toBeLessThan(baselineCount + 10);
  });

  it.concurrent('lets a waiter sleep, but not past the end of the lease or behind a foreign holder', async () => {
    const { server, clients } = await createFixture();
    const [holder, waiter] = clients;
    const acquireTwice = async (key: string) => {
      const claim = waiter.createClaim(key, JOINS_QUEUE);
      await waiter.acquireOnce(claim);
      return (await waiter.acquireOnce(claim)) as { retryAfterMs: number; heartbeatMs: number };
    };
    await holder.expectGrant(holder.createClaim('long'));
    expect(await acquireTwice('long')).toMatchObject({ retryAfterMs: 6_000, heartbeatMs: 6_000 });
    await holder.expectGrant(holder.createClaim('short', { ttlMs: 4_000 }));
    expect((await acquireTwice('short')).retryAfterMs).toBeLessThanOrEqual(4_001);
    await server.client.set('lock:foreign', 'foreign-owner', 'PX', 60_000);
    expect((await acquireTwice('foreign')).retryAfterMs).toBe(50);
  });

  it.concurrent('wakes an idle waiter whose queue entry was flushed', async () => {
    const { server, clients } = await createFixture();
    const [holder, waiter] = clients;
    await holder.expectGrant(holder.createClaim('key'));
    await waiter.acquireOnce(waiter.createClaim('key', JOINS_QUEUE));
    waiter.wokenOwners.length = 0;
    await server.client.flushdb();
    expect((await holder.acquireOnce(holder.createClaim())).status).toBe('retry-later');
    await waitUntil(() => waiter.wokenOwners.includes(undefined));
  });

  it.concurrent('skips many dead idle waiters in one second, not in one each', async () => {
    const { server, clients } = await createFixture();
    const [holder, dead, live] = clients;
    const [held, liveClaim] = [holder.createClaim('key'), live.createClaim('key', JOINS_QUEUE)];
    await holder.expectGrant(held);
    const idleWaiters = Array.from({ length: 20 }, () => dead.createClaim('key', JOINS_QUEUE));
    for (let round = 0; round < 2; round++) {
      await Promise.all(idleWaiters.map(dead.acquireOnce));
      await live.acquireOnce(liveClaim);
    }
    await dead.crash();
    await waitUntil(async () => (await server.client.pubsub('CHANNELS', `lock:${dead.clientId}`)).length === 0);
    await holder.release(held);
    await waitUntil(() => live.wokenOwners.includes(liveClaim.owner));
    const result = await live.acquireOnce(liveClaim);
    const retryAfterMs = result.status === 'busy' ? result.retryAfterMs! : 0;
    expect(retryAfterMs).toBeLessThanOrEqual(1_000);
    await sleep(retryAfterMs + 10);
    await live.expectGrant(liveClaim);
  });
});

describe('the records on Redis', () => {
  it.concurrent('cost an uncontended batch one command for each lock', async () => {
    const { server, clients } = await createFixture();
    const claims = Array.from({ length: 640 }, () => clients[0].createClaim());
    await server.client.hset('lock:\0state', 'sweep', Date.now() + 60_000);
    const commands = await countCommands(server, async () => {
      await Promise.all(claims.map(clients[0].acquireOnce));
      await Promise.all(claims.map(clients[0].release));
    });
    expect(commands.set).toBe(640);
    expect(sumCounts(commands)).toBeLessThan(640 * 1.25);
  });

  it.concurrent('are swept after a crash', async () => {
    const { server, clients } = await createFixture();
    const [crashed, live] = clients;
    for (const overrides of [{}, { mode: 'shared' as const }, { permits: 2 }]) {
      const keys = Array.from({ length: 300 }, () => randomUUID());
      for (let count = 0; count < 3; count++) {
        await Promise.all(
          keys.map((key) =>
            crashed.acquireOnce(crashed.createClaim(key, { ...overrides, ...JOINS_QUEUE, ttlMs: 1_000 })),
          ),
        );
      }
    }
    expect(await server.client.hlen('lock:\0state')).toBeGreaterThan(900);
    await crashed.crash();
    await waitUntil(async () => {
      const claim = live.createClaim();
      await Promise.all([live.acquireOnce(claim), live.release(claim)]);
      return (await server.client.hlen('lock:\0state')) < 10;
    });
    await waitUntil(async () => (await server.client.dbsize()) === 2);
  });
});

describe('a lease that Redis has lost', () => {
  it.concurrent('is restored once: what an operator then takes stays lost', async () => {
    const { server, clients } = await createFixture();
    const [holder, operator] = clients;
    const claims = [holder.createClaim('forced', { name: 'pay' }), holder.createClaim('deleted')];
    await Promise.all(claims.map((claim) => holder.expectGrant(claim)));
    await server.client.flushdb();
    expect(await Promise.all(claims.map(holder.renew))).toEqual([true, true]);
    const [{ name, heldFor }] = (await operator.connection.inspect('forced')).holders;
    expect([name, heldFor! >= 0]).toEqual(['pay', true]);
    await Promise.all([operator.connection.forceRelease('forced', claims[0].owner), server.client.del('lock:deleted')]);
    expect(await Promise.all(claims.map(holder.renew))).toEqual([false, false]);
  });

  it.concurrent('is not restored once release 0.1 has granted anything', async () => {
    const { server, clients } = await createFixture();
    const claim = clients[0].createClaim();
    await clients[0].expectGrant(claim);
    await server.client.multi().flushdb().set('lock:\0tokens', `${Date.now()}000`).exec();
    expect(await clients[0].renew(claim)).toBe(false);
  });

  it.concurrent('counts as held at its release, and keeps its minHold', async () => {
    const { server, clients } = await createFixture();
    const [plain, kept] = [clients[0].createClaim('plain'), clients[0].createClaim('kept', { minHoldMs: 50_000 })];
    await Promise.all([clients[0].expectGrant(plain), clients[0].expectGrant(kept)]);
    await server.client.flushdb();
    expect(await Promise.all([plain, kept].map(clients[0].release))).toEqual([true, true]);
    expect(await server.client.exists('lock:plain')).toBe(0);
    expect(await server.client.pttl('lock:kept')).toBeGreaterThan(30_000);
  });
});

describe('locks of many slots', () => {
  const KEYS = Array.from({ length: 60 }, (_, index) => `key:${index}`);

  /** Takes all keys, sees that a competitor gets none, and frees them. */
  async function lockAll(client: DirectClient, competitor?: DirectClient) {
    const claims = KEYS.map((key) => client.createClaim(key));
    const grants = await Promise.all(claims.map((claim) => client.expectGrant(claim)));
    if (competitor)
      expect(await Promise.all(KEYS.map((key) => competitor.tryAcquire(competitor.createClaim(key))))).not.toContain(
        true,
      );
    expect(await Promise.all(claims.map(client.release))).not.toContain(false);
    return grants.map(({ token }) => token);
  }

  it.concurrent('share a script', async () => {
    const server = closeAfterTest(await startOneNodeCluster());
    const [client, competitor] = await Promise.all([connectClient(server), connectClient(server)]);
    const before = await lockAll(client, competitor);
    expect((await countCommands(server, () => lockAll(client))).evalsha).toBeLessThan(8);
    const after = await lockAll(competitor, client);
    expect(after.every((token, index) => token > before[index])).toBe(true);
  });

  it.concurrent('go one by one where a script may use only the keys that it declares', async () => {
    const inScripts = `
      for _, key in ipairs(KEYS) do if key == args[2] then return run(args) end end
      if name == 'HMGET' then return { err = 'ERR script tried accessing undeclared key' } end
      return run(args)`;
    const proxy = closeAfterTest(await startRedisProxy([closeAfterTest(await startOneNodeCluster())], { inScripts }));
    const [client, competitor] = await Promise.all([connectClient(proxy), connectClient(proxy)]);
    await lockAll(client, competitor);
    await lockAll(competitor, client);
  });

  it.concurrent('stay exclusive while some of their slots move', async () => {
    const cluster = closeAfterTest(await startCluster());
    const [client, competitor] = await Promise.all([connectClient(cluster.nodes[0]), connectClient(cluster.nodes[1])]);
    await lockAll(client);
    const claims = KEYS.map((key) => client.createClaim(key));
    await Promise.all(claims.map((claim) => client.expectGrant(claim)));
    const moves = [];
    for (const key of KEYS.slice(0, 4)) moves.push(await cluster.beginMigration(slotOf(`lock:${key}`)));
    // MIGRATE blocks its node, so two nodes that move keys to each other at once would wait for each other.
    for (const [index, move] of moves.entries()) await move.moveKeys(index + 1);
    const attempts = Promise.all(KEYS.map((key) => competitor.tryAcquire(competitor.createClaim(key))));
    expect(await Promise.all(claims.map(client.renew))).not.toContain(false);
    for (const move of moves) await move.finish();
    expect(await attempts).not.toContain(true);
    expect(await Promise.all(claims.map(client.release))).not.toContain(false);
    await lockAll(competitor, client);
  });
});
