import { setTimeout as sleep } from 'node:timers/promises';
import type { LockService } from 'nestjs-locked';
import { startCluster } from '../../tools/servers/redis.js';
import { waitForWaiters } from '../support/apps.js';
import { type Scenario, scenario } from '../support/scenario.js';
import { SERVICES } from './services.js';

const KEYS = Array.from({ length: 10 }, (_, index) => `order:${index}`);
const startTwoApps = (s: Scenario, url: string) => Promise.all([s.app({ redis: url }), s.app({ redis: url })]);

/** Concurrent requests are batched, so each app sends the keys in a different order. */
async function expectOneHolder(a: LockService, b: LockService) {
  const held = await Promise.all(KEYS.map((key) => a.acquire(key)));
  for (const keys of [KEYS.toReversed(), ...KEYS.map((key) => [key])]) {
    expect(await Promise.all(keys.map((key) => b.tryAcquire(key)))).toEqual(keys.map(() => null));
  }
  await Promise.all(held.map((lock) => lock.release()));
  const next = await Promise.all(KEYS.toReversed().map((key) => b.acquire(key, { wait: 0 })));
  next.reverse().forEach((lock, index) => expect(lock.fencingToken).toBeGreaterThan(held[index].fencingToken));
}

async function expectReadersAndPermits(a: LockService, b: LockService) {
  const ttl = 2_400;
  const held = [
    await a.acquire('document', { mode: 'shared', ttl }),
    await a.acquire('pool', { permits: 2, ttl }),
    await b.acquire('pool', { permits: 2, ttl }),
  ];
  await sleep(ttl + 100);
  expect([await b.tryAcquire('document'), await b.tryAcquire('pool', { permits: 2 })]).toEqual([null, null]);
  for (const lock of held) lock.assertHeld();
}

/** A waiter must be notified or must poll. Otherwise it waits for its heartbeat, 250 ms or more. */
async function expectFastHandOff(a: LockService, b: LockService) {
  const gaps: number[] = [];
  for (let round = 0; round < 7; round++) {
    const lock = await a.acquire('hot');
    const entered = b.withLock('hot', () => performance.now());
    await waitForWaiters(a, 'hot');
    const releasedAt = performance.now();
    await lock.release();
    gaps.push((await entered) - releasedAt);
  }
  expect(gaps.toSorted((x, y) => x - y)[2]).toBeLessThan(150);
}

for (const [name, start] of Object.entries(SERVICES)) {
  scenario(`${name}: given its URL, a key has one holder, leases are renewed, and hand-offs are fast`, async (s) => {
    const [a, b] = await startTwoApps(s, s.use(await start()).url);
    await expectOneHolder(a, b);
    await Promise.all([expectReadersAndPermits(a, b), expectFastHandOff(a, b)]);
  });
}

for (const name of ['twemproxy', 'an imitation of ElastiCache Serverless'] as const) {
  scenario(`${name}: holders keep their locks through a flush without a notification`, async (s) => {
    const service = s.use(await SERVICES[name]());
    const [a, b] = await startTwoApps(s, service.url);
    const held = await Promise.all(KEYS.map((key) => a.acquire(key)));
    await Promise.all(service.servers.map(({ client }) => client.flushdb()));
    expect(await Promise.all(KEYS.map((key) => b.tryAcquire(key)))).toEqual(KEYS.map(() => null));
    for (const lock of held) lock.assertHeld();
  });
}

scenario('twemproxy: a holder keeps its lock through a flush while another shard is down', async (s) => {
  const { url, servers } = s.use(await SERVICES.twemproxy());
  const [a, b] = await startTwoApps(s, url);
  const held = await a.acquire('job');
  const hasKey = await Promise.all(servers.map(({ client }) => client.exists('lock:job')));
  await servers[hasKey.indexOf(0)].kill();
  await servers[hasKey.indexOf(1)].client.flushdb();
  expect(await b.tryAcquire('job')).toBeNull();
  held.assertHeld();
});

scenario('a cluster of several primaries works from the URL of one', async (s) => {
  const cluster = s.use(await startCluster());
  const [a, b] = await Promise.all(cluster.nodes.map(({ url }) => s.app({ redis: url })));
  await expectOneHolder(a, b);
});
