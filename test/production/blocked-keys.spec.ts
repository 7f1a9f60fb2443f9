import { setTimeout as sleep } from 'node:timers/promises';
import type { LockService } from 'nestjs-locked';
import { startRedisProxy } from '../../tools/servers/redis-proxy.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { scenario } from '../support/scenario.js';
import { MAX_RECOVERY_MS, measureAcquireMs } from './checks.js';
import { createDeploymentCache, TOPOLOGIES } from './deployments.js';
import { startPod } from './pod.js';

const SINGLE_ATTEMPT = { wait: 0 };
const getSharedDeployment = createDeploymentCache();

/** Polls without delay until `key` has at least `count` waiters. */
async function pollUntilWaiters(locks: LockService, key: string, count: number) {
  const deadline = performance.now() + 20_000;
  while ((await locks.inspect(key)).waiting < count) expect(performance.now()).toBeLessThan(deadline);
}

/** Makes `key` contended for the pod, so that it then accepts a direct grant without another request. */
async function warmUp(pod: Awaited<ReturnType<typeof startPod>>, holder: LockService, key: string) {
  await holder.withLock(key, () => {
    pod.send({ type: 'warm-up', key });
    return pollUntilWaiters(holder, key, 1);
  });
  await pod.waitForReport('warmed-up');
}

/** Returns Lua that makes scripts see a server clock `ms` behind, and shifts their absolute expiry times to match. */
const createClockOffsetScript = (ms: number) => `
  if name == 'PEXPIREAT' then args[3] = string.format('%d', args[3] + ${ms}) end
  local reply = run(args)
  if name == 'TIME' then reply[1] = tostring(reply[1] - ${ms / 1_000}) end
  return reply`;

for (const topology of TOPOLOGIES) {
  for (const failureMode of ['killed', 'stalled']) {
    scenario(
      `${topology}: a waiter that is ${failureMode} at the moment of the release costs about a second`,
      async (s) => {
        const deployment = await getSharedDeployment(topology);
        const [pod, [holder, next]] = [s.use(await startPod(deployment.address)), await deployment.startApps(s, 2)];
        await warmUp(pod, holder, failureMode);
        const lock = await holder.acquire(failureMode);
        pod.send({ type: 'lock', key: failureMode });
        await pollUntilWaiters(holder, failureMode, 1);
        // Suspend the pod first, so that the server still sees it as subscribed when the key is released.
        pod.pause();
        const following = next.acquire(failureMode);
        await lock.release();
        const releasedAt = performance.now();
        if (failureMode === 'killed') pod.stop();

        const successor = await following;
        expect(performance.now() - releasedAt).toBeLessThan(MAX_RECOVERY_MS);
        if (failureMode === 'killed') return successor.release();

        // The pod resumes with an expired grant, and must queue again.
        pod.resume();
        await pollUntilWaiters(holder, failureMode, 1);
        await sleep(300);
        expect(pod.getReports('entered')).toEqual([]);
        await successor.release();
        expect(await pod.waitForReport('entered')).toBeGreaterThan(successor.fencingToken);
      },
    );
  }

  scenario(`${topology}: a body that blocks the event loop for 3 s after a hand-off keeps its lock`, async (s) => {
    const deployment = await getSharedDeployment(topology);
    const [pod, [holder, next]] = [s.use(await startPod(deployment.address)), await deployment.startApps(s, 2)];
    await warmUp(pod, holder, 'blocking');
    const lock = await holder.acquire('blocking');
    pod.send({ type: 'lock', key: 'blocking', blockMs: 3_000 });
    await pollUntilWaiters(holder, 'blocking', 1);
    await lock.release();
    await pod.waitForReport('entered');

    let entered = false;
    const following = next.withLock('blocking', () => void (entered = true));
    await pod.waitForReport('unblocked');
    await sleep(200);
    expect(entered).toBe(false);
    pod.send({ type: 'finish' });
    expect(await pod.waitForReport('outcome')).toBe('done');
    await following;
  });

  scenario(`${topology}: requests that arrive 3 s late block no key`, async (s) => {
    const deployment = await getSharedDeployment(topology);
    const [{ locks, proxies }, [next]] = await Promise.all([deployment.startProxiedApp(s), deployment.startApps(s, 1)]);
    const keys = Array.from({ length: 20 }, (_, index) => `late:${index}`);
    await measureAcquireMs(locks, ...keys);

    const deliveries = proxies.map((proxy) => proxy.holdRequests());
    // Some calls time out on the old socket, and the later ones use a new socket.
    const calls = keys.map((key, index) => sleep(100 * index).then(() => locks.withLock(key, () => {})));
    await Promise.allSettled([sleep(3_000), ...calls]);
    await locks.ping();
    for (const deliver of deliveries) deliver();
    await sleep(300);
    expect(await measureAcquireMs(next, ...keys)).toBeLessThan(MAX_RECOVERY_MS);
  });

  scenario(`${topology}: an attempt that arrives after its resend was refused blocks no key`, async (s) => {
    const deployment = await getSharedDeployment(topology);
    const [{ locks, proxies }, [holder]] = await Promise.all([
      deployment.startProxiedApp(s),
      deployment.startApps(s, 1),
    ]);
    const keys = Array.from({ length: 25 }, (_, index) => `refused:${index}`);
    await measureAcquireMs(locks, ...keys);
    const lock = await holder.acquire(keys);

    const deliveries = proxies.map((proxy) => proxy.holdRequests());
    const attempts = keys.map((key, index) =>
      sleep(100 * index).then(() => locks.withLock(key, () => {}, SINGLE_ATTEMPT)),
    );
    await Promise.allSettled(attempts);
    await lock.release();
    for (const deliver of deliveries) deliver();
    await sleep(300);
    expect(await measureAcquireMs(holder, ...keys)).toBeLessThan(MAX_RECOVERY_MS);
  });
}

scenario('a server clock that steps back 20 s with a dead waiter in the queue blocks no key', async (s) => {
  const server = s.use(await startRedis());
  const clock = s.use(await startRedisProxy([server]));
  const [pod, holder, next] = await Promise.all([
    startPod({ store: 'redis', routes: [{ port: server.port, via: clock.port }] }).then((pod) => s.use(pod)),
    s.app({ redis: clock.url }),
    s.app({ redis: clock.url }),
  ]);
  const lock = await holder.acquire('order');
  pod.send({ type: 'lock', key: 'order' });
  await waitUntil(async () => (await holder.inspect('order')).waiting);
  pod.stop();

  // Redis cannot run on a faked clock. So its scripts are told another time, and every expiry is 20 s further off.
  clock.imitation = { inScripts: createClockOffsetScript(20_000) };
  await server.client.eval(
    `for _, key in ipairs(redis.call('KEYS', '*')) do
      local left = redis.call('PTTL', key)
      if left > 0 then redis.call('PEXPIRE', key, left + 20000) end
    end`,
    0,
  );
  await lock.release();
  expect(await measureAcquireMs(next, 'order')).toBeLessThan(MAX_RECOVERY_MS);
  expect(await next.withLock('order', ({ fencingToken }) => fencingToken)).toBeGreaterThan(lock.fencingToken);
});
