import { LockStoreError } from 'nestjs-locked';
import { startSentinel } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, closeAfterTest, startApp, waitUntilStoreUp, waitForWaiters } from './apps.js';

describe('Sentinel', () => {
  it.concurrent('keeps a held lock, and its waiter, through a failover', async () => {
    const group = closeAfterTest(await startSentinel());
    const [a, b] = [await connect({ redis: group.options }), await connect({ redis: group.options })];
    const lock = await a.acquire('order', { ttl: 120_000 });
    let entered = false;
    const waiting = b.withLock('order', ({ fencingToken }) => ((entered = true), fencingToken), { wait: 50_000 });
    await waitForWaiters(a, 'order');
    await (await group.primary()).client.wait(2, 5_000);

    await group.failover();
    await Promise.all([waitUntilStoreUp(a), waitUntilStoreUp(b)]);
    lock.assertHeld();
    expect(entered).toBe(false);
    await lock.release();
    expect(await waiting).toBeGreaterThan(lock.fencingToken);
  });

  it.concurrent('follows a planned switch, while the old primary still takes writes', async () => {
    const group = closeAfterTest(await startSentinel({ replicas: 1, sentinels: 1 }));
    const locks = await connect({ redis: group.options });
    const old = await group.primary();
    await waitUntil(() => group.sentinels[0].client.call('SENTINEL', 'FAILOVER', group.options.name));
    const promoted = group.nodes.find((node) => node !== old)!;
    // A lock taken before the promotion could be released after it, on the old primary alone, and stay for its ttl.
    await waitUntil(async () => (await group.primary()) === promoted);
    await waitUntilStoreUp(locks);
    expect(await locks.withLock('order', () => promoted.client.exists('lock:order'))).toBe(1);
  });

  it.concurrent('does not let a new process trust a primary that its replica has left', async () => {
    const group = closeAfterTest(await startSentinel({ replicas: 1, sentinels: 1, downAfter: 30_000 }));
    const known = () => group.sentinels[0].client.call('SENTINEL', 'REPLICAS', group.options.name);
    await waitUntil(async () => !String(await known()).includes('disconnected'));
    const primary = await group.primary();
    await group.nodes.find((node) => node !== primary)!.client.replicaof('NO', 'ONE');
    await waitUntil(async () => (await primary.client.info('replication')).includes('connected_slaves:0'));
    const { locks } = await startApp({ redis: group.options, storeTimeout: 10_000 });
    await expect(locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/may be demoted/));
  });

  it.concurrent('does not grant on a primary that has lost the replica it had', async () => {
    const group = closeAfterTest(await startSentinel({ replicas: 1, sentinels: 1 }));
    const locks = await connect({ redis: group.options, storeTimeout: 500 });
    const primary = await group.primary();
    await group.nodes.find((node) => node !== primary)!.kill();
    await waitUntil(async () => (await primary.client.info('replication')).includes('connected_slaves:0'));
    await expect(locks.acquire('order')).rejects.toBeInstanceOf(LockStoreError);
    await primary.client.call('CLIENT', 'KILL', 'TYPE', 'normal');
    await expect(locks.acquire('order')).rejects.toBeInstanceOf(LockStoreError);
  });
});
