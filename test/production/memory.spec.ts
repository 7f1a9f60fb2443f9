import { LockLostError } from 'nestjs-locked';
import { fillWithCache, limitMemory } from '../../tools/servers/redis-memory.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { scenario } from '../support/scenario.js';
import { MAX_RECOVERY_MS, expectLockRetained, measureAcquireMs } from './checks.js';
import { startDeployment } from './deployments.js';
import { startPod } from './pod.js';

const isEmpty = (keys: string[]) => keys.length === 0;

scenario('a full server that does not evict renews and releases', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const [[{ client }], [locks]] = [deployment.servers, await deployment.startApps(s, 1)];
  const kinds = { plain: {}, shared: { mode: 'shared' as const }, counted: { permits: 2 } };
  const held = await Promise.all(Object.entries(kinds).map(([key, kind]) => locks.acquire(key, kind)));
  const getExpiryTimes = () =>
    Promise.all(held.map(async ({ keys }) => Date.now() + (await client.pttl(`lock:${keys[0]}`))));
  const before = await getExpiryTimes();

  await client.config('SET', 'maxmemory', 1);
  await expect(client.set('cache', 'entry')).rejects.toThrow(/OOM/);
  await waitUntil(async () => (await getExpiryTimes()).every((end, index) => end > before[index] + 5_000));
  for (const lock of held) {
    lock.assertHeld();
    await lock.release();
    expect(await client.exists(`lock:${lock.keys[0]}`)).toBe(0);
  }
});

for (const [topology, policy] of [
  ['redis', 'volatile-lru'],
  ['redis', 'volatile-ttl'],
  ['redis', 'volatile-random'],
  ['sentinel', 'volatile-lru'],
  ['cluster', 'volatile-ttl'],
  ['redlock', 'volatile-ttl'],
] as const) {
  scenario(`${topology}: a cache that fills the server under ${policy} admits no second holder`, async (s) => {
    const deployment = s.use(await startDeployment(topology));
    await Promise.all(deployment.primaries.map((server) => limitMemory(server, policy)));
    const [holder, contender] = await deployment.startApps(s, 2);
    const lock = await holder.acquire('order');
    const reader = topology === 'redlock' ? undefined : await holder.acquire('document', { mode: 'shared' });

    for (const server of deployment.primaries) {
      await waitUntil(() =>
        fillWithCache(server, 200)
          .then(() => server.client.keys('lock:order'))
          .then(isEmpty),
      );
    }
    expect(await contender.tryAcquire('order')).toBeNull();
    if (reader) expect(await contender.tryAcquire('document')).toBeNull();
    reader?.assertHeld();
    await expectLockRetained(lock, contender);
  });
}

scenario('a server that begins to evict under a running app admits no second holder', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const [[server], [holder, contender]] = [deployment.servers, await deployment.startApps(s, 2)];
  const lock = await holder.acquire('order');
  await limitMemory(server, 'volatile-ttl');
  await fillWithCache(server, 200);
  await expectLockRetained(lock, contender);
});

scenario('only an allkeys policy logs a warning', async (s) => {
  const getEvictionWarnings = async (policy: string) => {
    const deployment = s.use(await startDeployment('redis'));
    await limitMemory(deployment.servers[0], policy);
    const pod = s.use(await startPod(deployment.address));
    return pod.getReports('log').filter((message) => /evict/.test(String(message)));
  };
  expect(await Promise.all(['volatile-lru', 'allkeys-lru'].map(getEvictionWarnings))).toEqual([
    [],
    [expect.stringContaining('allkeys-lru')],
  ]);
});

for (const topology of ['redis', 'redlock'] as const) {
  scenario(`${topology}: an operator's DEL frees the key, and its holder's signal aborts`, async (s) => {
    const deployment = s.use(await startDeployment(topology));
    const [holder, contender] = await deployment.startApps(s, 2);
    // A Redlock majority can grant while another node is still in its grace period.
    const isOnAllServers = async () =>
      (await Promise.all(deployment.servers.map(({ client }) => client.exists('lock:probe')))).every(Boolean);
    await waitUntil(() => holder.withLock('probe', isOnAllServers));
    const [contended, uncontended] = await Promise.all([holder.acquire('contended'), holder.acquire('uncontended')]);

    for (const { client } of deployment.servers) {
      await waitUntil(async () => (await client.exists('lock:contended', 'lock:uncontended')) === 2);
      await client.del('lock:contended', 'lock:uncontended');
    }
    expect(await measureAcquireMs(contender, 'contended')).toBeLessThan(MAX_RECOVERY_MS);
    await waitUntil(() => contended.signal.aborted && uncontended.signal.aborted);
    expect(uncontended.signal.reason).toBeInstanceOf(LockLostError);
  });
}
