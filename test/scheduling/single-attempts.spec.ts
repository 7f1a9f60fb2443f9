import { setTimeout as sleep } from 'node:timers/promises';
import type { LockService } from 'nestjs-locked';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { startProxy, type TcpProxy } from '../../tools/servers/proxy.js';
import { startRedis } from '../../tools/servers/redis.js';
import { startCluster } from '../../tools/servers/redis-cluster.js';
import { startZooKeeper } from '../../tools/servers/zookeeper.js';
import { createRedisStore, type Topology } from '../support/redis-address.js';
import { type Scenario, scenario } from '../support/scenario.js';

const ROUND_COUNT = 12;

/** Starts one app for each server. Each is near its own server, and 15 ms from the others. */
async function startZonedApps(test: Scenario, store: Topology, servers: { host: string; port: number }[]) {
  const links: TcpProxy[][] = [];
  const apps = await Promise.all(
    servers.map(async (_, zone) => {
      links[zone] = await Promise.all(servers.map(async (server) => test.use(await startProxy(server))));
      const routes = servers.map(({ port }, index) => ({ port, via: links[zone][index].port }));
      return test.app({ store: createRedisStore({ store, routes }) });
    }),
  );
  await apps[0].withLock('ready', () => {});
  links.forEach((proxies, zone) => proxies.forEach((proxy, index) => proxy.delay(index === zone ? 0 : 15)));
  return { apps, links };
}

async function expectOneWinnerInEachRound(apps: LockService[], keyCount: number) {
  const winnerCounts = [];
  for (let round = 0; round < ROUND_COUNT; round++) {
    const keys = Array.from({ length: keyCount }, (_, index) => `round:${round}:${index}`);
    const locks = (await Promise.all(apps.map((app) => app.tryAcquire(keys)))).filter((lock) => lock !== null);
    winnerCounts.push(locks.length);
    await Promise.all(locks.map((lock) => lock.release()));
  }
  expect(winnerCounts).toEqual(Array(ROUND_COUNT).fill(1));
}

const startNodes = (test: Scenario) => Promise.all([0, 1, 2].map(async () => test.use(await startRedis())));

scenario('on Redlock with one node in each zone, one of three single attempts wins', async (test) => {
  const { apps } = await startZonedApps(test, 'redlock', await startNodes(test));
  await expectOneWinnerInEachRound(apps, 1);
  await expectOneWinnerInEachRound(apps, 3);
});

scenario(
  "on Redlock, a caller that cannot see a holder's majority is told busy, and does not wait for it",
  async (test) => {
    const servers = await startNodes(test);
    const { apps, links } = await startZonedApps(test, 'redlock', servers);
    await using lock = await apps[0].acquire('job');
    await sleep(50);
    await servers[1].client.del('lock:job');
    links[1][2].blackHole();
    expect([await apps[1].tryAcquire('job'), lock.signal.aborted]).toEqual([null, false]);
    links[1][2].clearFaults();
  },
);

scenario('on Cluster, one of three single attempts for five keys wins', async (test) => {
  const cluster = test.use(await startCluster());
  await expectOneWinnerInEachRound((await startZonedApps(test, 'cluster', cluster.nodes)).apps, 5);
});

scenario('on ZooKeeper, one of two single attempts for five keys wins', async (test) => {
  const server = test.use(await startZooKeeper());
  const proxies = await Promise.all([0, 1].map(async () => test.use(await startProxy(server))));
  const apps = await Promise.all(
    proxies.map(({ port }) => test.app({ store: new ZooKeeperLockStore(`127.0.0.1:${port}`) })),
  );
  proxies[1].delay(1);
  await expectOneWinnerInEachRound(apps, 5);
});
