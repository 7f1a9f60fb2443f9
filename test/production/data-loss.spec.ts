import { setTimeout as sleep } from 'node:timers/promises';
import { LockLostError } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { RedisCluster, startRedis, startReplica } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { waitForWaiters } from '../support/apps.js';
import { scenario } from '../support/scenario.js';
import { MAX_RECOVERY_MS, expectLockRetained, measureAcquireMs } from './checks.js';
import { startDeployment, type Deployment, TOPOLOGIES } from './deployments.js';
import { startPod } from './pod.js';

/** Each resolves when the servers take writes again. */
const DATA_LOSS_FAULTS = {
  'an empty restart': async ({ primaries, address }: Deployment) => {
    await Promise.all(primaries.map((server) => server.restart()));
    if (address.store === 'cluster') await new RedisCluster(primaries).waitUntilHealthy();
  },
  FLUSHDB: ({ primaries }: Deployment) => Promise.all(primaries.map(({ client }) => client.flushdb())),
};

for (const [loss, injectDataLoss] of Object.entries(DATA_LOSS_FAULTS)) {
  for (const topology of TOPOLOGIES) {
    scenario(`${topology}: holders keep their locks through ${loss}, and callers wait`, async (s) => {
      const deployment = s.use(await startDeployment(topology));
      const [holder, contender] = await deployment.startApps(s, 2);
      const [idle, contended] = await Promise.all([holder.acquire('idle'), holder.acquire('contended')]);
      const kinds = topology === 'redlock' ? [] : [{ mode: 'shared' as const }, { permits: 2 }, { permits: 2 }];
      const others = await Promise.all(kinds.map((kind) => holder.acquire(kind.mode ?? 'pool', kind)));
      let hasOverlapped = false;
      const waiter = contender.withLock('contended', () => void (hasOverlapped = true)).catch((error) => error);
      await waitForWaiters(holder, 'contended');

      await injectDataLoss(deployment);
      const returnedAt = performance.now();
      // One attempt each. A free key must not be "busy" for the grace, nor a held one free.
      const [free, held] = await Promise.all([contender.tryAcquire('free'), contender.tryAcquire('idle')]);
      expect({ free: free !== null, held: held === null, hasOverlapped }).toEqual({
        free: true,
        held: true,
        hasOverlapped: false,
      });
      expect(performance.now() - returnedAt).toBeLessThan(MAX_RECOVERY_MS);

      if (others.length > 0) {
        expect(await contender.tryAcquire('shared')).toBeNull();
        expect(await contender.tryAcquire('pool', { permits: 2 })).toBeNull();
      }
      for (const lock of [contended, ...others]) lock.assertHeld();
      await contended.release();
      expect(await waiter).toBeUndefined();
      await expectLockRetained(idle, contender);
    });
  }

  scenario(`a holder that was paused through ${loss} and a successor's hold detects the lost lock`, async (s) => {
    const deployment = s.use(await startDeployment('redis'));
    const [pod, [contender]] = [s.use(await startPod(deployment.address)), await deployment.startApps(s, 1)];
    pod.send({ type: 'lock', key: 'order' });
    const token = await pod.waitForReport('entered');

    pod.pause();
    await injectDataLoss(deployment);
    expect(await contender.withLock('order', ({ fencingToken }) => fencingToken)).toBeGreaterThan(token as number);
    pod.resume();
    await pod.waitForReport('aborted');
    pod.send({ type: 'finish' });
    expect(await pod.waitForReport('outcome')).toBe(LockLostError.name);
    expect(await measureAcquireMs(contender, 'order')).toBeLessThan(MAX_RECOVERY_MS);
  });
}

scenario('a grant that was buffered in a paused process through a restart starts no body', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const [[server], [contender]] = [deployment.servers, await deployment.startApps(s, 1)];
  const proxy = s.use(await startProxy(server));
  const pod = s.use(await startPod({ ...deployment.address, routes: [{ port: server.port, via: proxy.port }] }));
  const deliver = proxy.holdRequests();
  pod.send({ type: 'lock', key: 'order' });
  await pod.waitForReport('requested');
  pod.pause();
  deliver();
  await waitUntil(() => server.client.exists('lock:order'));

  await server.restart();
  const successor = await contender.acquire('order');
  pod.resume();
  await Promise.race([pod.waitForReport('entered'), waitForWaiters(contender, 'order')]);
  await successor.release();
  expect(await pod.waitForReport('entered')).toBeGreaterThan(successor.fencingToken);
});

scenario('a grant that is in flight during a restart keeps the token order', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const [{ locks: slow, proxies }, [quick]] = [await deployment.startProxiedApp(s), await deployment.startApps(s, 1)];
  const tokens: number[] = [];
  proxies[0].delay(300);
  const early = slow.withLock('order', ({ fencingToken }) => tokens.push(fencingToken));
  await waitUntil(() => deployment.servers[0].client.exists('lock:order'));

  await deployment.servers[0].restart();
  proxies[0].delay(0);
  await Promise.all([early, quick.withLock('order', ({ fencingToken }) => tokens.push(fencingToken))]);
  expect(tokens[1]).toBeGreaterThan(tokens[0]);
});

scenario('a restart from an old snapshot keeps a newer lock, and frees one that was released since', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const [[server], [holder, contender]] = [deployment.servers, await deployment.startApps(s, 2)];
  await holder.withLock('released', () => server.client.save());
  const newer = await holder.acquire('newer');

  await server.restart();
  expect(await measureAcquireMs(contender, 'released')).toBeLessThan(MAX_RECOVERY_MS);
  await expectLockRetained(newer, contender);
});

scenario('a failover behind one address keeps a lock that the replica missed, and frees a release', async (s) => {
  const primary = s.use(await startRedis());
  const [replica, address] = [s.use(await startReplica(primary)), s.use(await startProxy(primary))];
  const redis = { host: address.host, port: address.port };
  const [holder, contender] = await Promise.all([s.app({ redis }), s.app({ redis })]);
  const released = await holder.acquire('released');
  await replica.client.replicaof('NO', 'ONE');
  await waitUntil(async () => (await primary.info('connected_slaves')) === '0');
  await released.release();
  const missed = await holder.acquire('missed');

  address.switchTo(replica);
  await primary.kill();
  expect(await measureAcquireMs(contender, 'released')).toBeLessThan(MAX_RECOVERY_MS);
  await expectLockRetained(missed, contender);
});

for (const persistence of ['with', 'without']) {
  scenario(`redlock: a lock outlasts the restart of each node in sequence, ${persistence} persistence`, async (s) => {
    const deployment = s.use(await startDeployment('redlock'));
    const [holder, contender] = await deployment.startApps(s, 2);
    await deployment.servers[0].kill();
    const lock = await holder.acquire('order');
    let hasOverlapped = false;
    const waiter = contender
      .withLock('order', () => void (hasOverlapped = true), { wait: 50_000 })
      .catch((error) => error);

    const owner = await deployment.servers[1].client.get('lock:order');
    await sleep(1_000); // By now no request for the dead node is waiting to be sent.

    for (const node of deployment.servers) {
      if (persistence === 'with' && node.running) await node.client.save();
      await node.restart();
      await waitUntil(async () => (await node.client.get('lock:order')) === owner, MAX_RECOVERY_MS);
    }
    await measureAcquireMs(contender, 'free');
    expect(hasOverlapped).toBe(false);
    lock.assertHeld();
    await lock.release();
    expect(await waiter).toBeUndefined();
  });
}

scenario('the first use of a new server waits two seconds at most', async (s) => {
  const server = s.use(await startRedis());
  const start = performance.now();
  await measureAcquireMs(await s.app({ redis: server.url }), 'order');
  expect(performance.now() - start).toBeLessThan(MAX_RECOVERY_MS);
});

scenario('the start of an outage is logged, and so is its end', async (s) => {
  const deployment = s.use(await startDeployment('redis'));
  const pod = s.use(await startPod(deployment.address));
  const atBoot = pod.getReports('log').length;
  await deployment.servers[0].kill();
  pod.send({ type: 'lock', key: 'order' });
  expect(await pod.waitForReport('outcome')).toBe('LockStoreError');
  expect(pod.getReports('log').slice(atBoot)).toEqual([expect.stringContaining('ECONNREFUSED')]);

  await deployment.servers[0].restart();
  pod.send({ type: 'lock', key: 'order' });
  await pod.waitForReport('entered');
  await waitUntil(() => pod.getReports('log').length > atBoot + 1);
  expect(pod.getReports('log').slice(atBoot + 1)).toEqual([expect.stringMatching(/again|back|recovered/)]);
});
