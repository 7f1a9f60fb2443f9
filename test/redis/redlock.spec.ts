import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import { LockLostError, LockStoreError, LockUsageError, RedlockStore } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, runContendedCalls, closeAfterTest, isIncreasing, startApp, waitUntilStoreUp } from './apps.js';

async function createFixture(count = 3) {
  const nodes = (await Promise.all(Array.from({ length: count }, () => startRedis()))).map(closeAfterTest);
  const store = new RedlockStore(nodes.map((node) => node.url));
  const countCopies = async (key: string, among = nodes) =>
    (await Promise.all(among.map((node) => node.client.get(`lock:${key}`)))).filter(Boolean).length;
  return { nodes, store, countCopies };
}

describe('Redlock', () => {
  it.concurrent.each(['kill', 'pause'] as const)(
    'goes on after %s of one node, and fails cleanly after that of two',
    async (fault) => {
      const { nodes, store, countCopies } = await createFixture();
      // A store that waited for the third node would run into the test's time-out.
      const longTimeoutOptions = { store, storeTimeout: 600_000 };
      const apps = [await connect(longTimeoutOptions), await connect(longTimeoutOptions)];
      const shortTimeoutApp = await connect({ store, storeTimeout: 400 });
      await nodes[0][fault]();
      const { total, tokens } = await runContendedCalls(apps, 'order', 30);
      expect([total, isIncreasing(tokens)]).toEqual([60, true]);
      await apps[0].withLock('renewed', () => sleep(1_100), { ttl: 900 });

      await nodes[1][fault]();
      await expect(shortTimeoutApp.tryAcquire('other')).rejects.toBeInstanceOf(LockStoreError);
      await waitUntil(async () => (await countCopies('other', [nodes[2]])) === 0);
      await Promise.all(nodes.map((node) => node.kill()));
    },
  );

  it.concurrent('tries again when a node fails between the vote and its confirmation', async () => {
    const { nodes } = await createFixture();
    const proxy = closeAfterTest(await startProxy(nodes[1]));
    const urls = [nodes[0].url, `redis://${proxy.host}:${proxy.port}`, nodes[2].url];
    const locks = await connect({ store: new RedlockStore(urls) });
    await nodes[2].client.set('lock:order', 'foreign-owner');
    const failed = proxy.dropNextReplyThenDisconnect('confirm').then(() => proxy.disconnectAll());
    const outcome = locks.withLock('order', () => 'ran').catch((error) => error);
    await failed;
    await nodes[2].client.del('lock:order');
    expect(await outcome).toBe('ran');
  });

  it.concurrent(
    "reports a lease that a majority has lost, although one node's release has an unknown outcome",
    async () => {
      const { nodes, countCopies } = await createFixture();
      const proxies = await Promise.all(nodes.map(async (node) => closeAfterTest(await startProxy(node))));
      const locks = await connect({ store: new RedlockStore(proxies.map(({ host, port }) => ({ host, port }))) });
      const outcome = locks.withLock('order', async () => {
        await waitUntil(async () => (await countCopies('order')) === 3);
        await Promise.all(nodes.slice(1).map((node) => node.client.del('lock:order')));
        for (const proxy of proxies.slice(1)) proxy.delay(200);
        void proxies[0].dropNextReplyThenDisconnect('"release"').then(() => proxies[0].disconnectAll());
      });
      await expect(outcome).rejects.toBeInstanceOf(LockLostError);
    },
  );

  it.concurrent('goes on without two nodes of five', async () => {
    const { nodes, store } = await createFixture(5);
    await Promise.all([nodes[0].kill(), nodes[3].kill()]);
    expect((await runContendedCalls([await connect({ store }), await connect({ store })], 'order', 10)).total).toBe(20);
  });

  it.concurrent('settles split votes', async () => {
    const { nodes, countCopies } = await createFixture();
    const apps = [];
    for (const near of nodes) {
      const proxies = await Promise.all(nodes.map(async (node) => closeAfterTest(await startProxy(node))));
      proxies.forEach((proxy, index) => nodes[index] !== near && proxy.delay(10));
      apps.push(await connect({ store: new RedlockStore(proxies.map(({ host, port }) => ({ host, port }))) }));
    }
    for (let round = 0; round < 3; round++) {
      const { total, tokens } = await runContendedCalls(apps, 'order', 1);
      expect([total, isIncreasing(tokens)]).toEqual([3, true]);
    }
    await waitUntil(async () => (await countCopies('order')) === 0);
  });

  it.concurrent('clears the minority that it won when the key is busy', async () => {
    const { nodes, store, countCopies } = await createFixture();
    const locks = await connect({ store });
    for (const node of nodes.slice(1)) await node.client.set('lock:order', 'other', 'PX', 60_000);
    expect(await locks.tryAcquire('order')).toBeNull();
    await waitUntil(async () => (await countCopies('order')) === 2);
  });

  it.concurrent('keeps tokens rising when the node with the highest counter drops out', async () => {
    const { nodes, store } = await createFixture();
    const locks = await connect({ store });
    const ahead = Date.now() * 1_000 + 3_600e6;
    await nodes[0].client.set('lock:\0tokens', ahead);
    await nodes[2].kill();
    const first = await locks.withLock('order', (lock) => lock.fencingToken);
    await nodes[2].restart();
    await nodes[0].kill();
    await waitUntilStoreUp(locks);
    expect(first).toBeGreaterThan(ahead);
    expect(await locks.withLock('order', (lock) => lock.fencingToken)).toBeGreaterThan(first);
  });

  it.concurrent('survives the loss of its key on one node, and tells the holder of that on two', async () => {
    const { nodes, store, countCopies } = await createFixture();
    const locks = await connect({ store });
    const lock = await locks.acquire('order', { ttl: 1_200 });
    await waitUntil(async () => (await countCopies('order')) === 3);
    await nodes[0].client.del('lock:order');
    await sleep(1_300);
    lock.assertHeld();
    expect(await countCopies('order')).toBe(2);
    await nodes[1].client.del('lock:order');
    await waitUntil(() => lock.signal.aborted);
  });

  it.concurrent('refuses one server listed twice, by whatever address', async () => {
    const { nodes } = await createFixture(2);
    const [{ url, port }, other] = nodes;
    expect(() => new RedlockStore([url, other.url, `redis://localhost:${port}/2`])).toThrow(/entries 1 and 3/);
    const alias = closeAfterTest(await startProxy(nodes[0]));
    await other.kill();
    const { locks } = await startApp({
      store: new RedlockStore([url, other.url, { host: alias.host, port: alias.port }]),
    });
    await expect(locks.acquire('order')).rejects.toBeInstanceOf(LockUsageError);
  });

  it.concurrent.each([[[]], ['redis://localhost'], [[new Cluster([], { lazyConnect: true })]]])(
    'refuses a bad list of masters (%#)',
    (masters) => {
      expect(() => new RedlockStore(masters as never)).toThrow(LockUsageError);
    },
  );
});
