import { Cluster } from 'ioredis';
import { startCluster, startRedis, startSentinel } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { scenario } from '../support/scenario.js';
import { expectLockRetained, runUnderTraffic, NO_VIOLATIONS } from './checks.js';

scenario('a planned Sentinel failover under traffic causes no error or overlap', async (s) => {
  const group = s.use(await startSentinel({ replicas: 2, sentinels: 3, downAfter: 10_000 }));
  const apps = await Promise.all([1, 2, 3].map(() => s.app({ redis: group.options })));
  const lock = await apps[0].acquire('order');

  expect(await runUnderTraffic(apps, () => group.plannedFailover())).toEqual(NO_VIOLATIONS);
  await expectLockRetained(lock, apps[1]);
});

scenario('a planned Cluster failover under traffic causes no error or overlap', async (s) => {
  const cluster = s.use(await startCluster({ replicas: 1, nodeTimeout: 10_000 }));
  const apps = await Promise.all([1, 2, 3].map(() => s.app({ redis: s.use(new Cluster(cluster.seeds)) })));
  const lock = await apps[0].acquire('order');

  const slot = await cluster.getSlot('lock:order');
  expect(await runUnderTraffic(apps, () => cluster.plannedFailover(slot))).toEqual(NO_VIOLATIONS);
  await expectLockRetained(lock, apps[1]);
});

scenario('a first replica that takes seconds to load its data causes no error or overlap', async (s) => {
  const primary = s.use(await startRedis());
  // A millisecond for each key stands in for millions of keys.
  const replica = s.use(await startRedis({ config: ['key-load-delay 1000'] }));
  await primary.client.mset(Array.from({ length: 3_000 }, (_, index) => [`cache:${index}`, 'entry']).flat());
  const apps = await Promise.all([1, 2].map(() => s.app({ redis: primary.url })));

  const attach = async () => {
    await replica.client.replicaof(primary.host, primary.port);
    await waitUntil(async () => (await replica.info('master_link_status')) === 'up');
  };
  expect(await runUnderTraffic(apps, attach)).toEqual(NO_VIOLATIONS);
  await waitUntil(() => apps[0].withLock('order', () => replica.client.exists('lock:order')));
});
