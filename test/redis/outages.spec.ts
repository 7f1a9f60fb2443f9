import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { LockBusyError, LockStoreError } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, closeAfterTest, startApp, waitUntilStoreUp, waitForWaiters } from './apps.js';

async function createFixture() {
  const server = closeAfterTest(await startRedis());
  const proxy = closeAfterTest(await startProxy(server));
  return { server, proxy, direct: { redis: server.url }, proxied: { redis: `redis://${proxy.host}:${proxy.port}` } };
}

describe('a Redis link that fails', () => {
  it.concurrent('counts an acquire whose reply was lost as granted once', async () => {
    const { server, proxy, proxied } = await createFixture();
    const locks = await connect(proxied);
    const dropped = proxy.dropNextReplyThenDisconnect('lock:order');
    const lock = await locks.acquire('order', { wait: 0 });
    await dropped;
    expect((await locks.inspect('order')).holders).toHaveLength(1);
    await lock.release();
    expect(await server.client.exists('lock:order')).toBe(0);
  });

  it.concurrent('leaves a success a success when the release is resent', async () => {
    const { server, proxy, proxied } = await createFixture();
    const locks = await connect(proxied);
    let dropped;
    const result = await locks.withLock('order', () => {
      dropped = proxy.dropNextReplyThenDisconnect('"release"');
      return 'paid';
    });
    await dropped;
    expect(result).toBe('paid');
    expect(await server.client.exists('lock:order')).toBe(0);
  });

  it.concurrent('never runs the body of an acquire that timed out, and leaves no key', async () => {
    const { server, direct } = await createFixture();
    const locks = await connect({ ...direct, storeTimeout: 300 });
    let ran = false;
    server.pause();
    await expect(locks.withLock('order', () => (ran = true))).rejects.toBeInstanceOf(LockStoreError);
    server.resume();
    await waitUntilStoreUp(locks);
    await waitUntil(async () => (await server.client.exists('lock:order')) === 0);
    expect(ran).toBe(false);
  });

  it.concurrent('bounds acquire, release and shutdown with a borrowed client that retries for ever', async () => {
    const { server } = await createFixture();
    const client = closeAfterTest(new Redis(server.url, { maxRetriesPerRequest: null, retryStrategy: () => 50 }));
    client.on('error', () => {});
    const { locks, close } = await startApp({ redis: client, storeTimeout: 20_000 });
    const lock = await locks.acquire('held');
    await server.kill();
    const started = performance.now();
    await expect(locks.acquire('order', { wait: 500 })).rejects.toBeInstanceOf(LockStoreError);
    await lock.release();
    await close();
    expect(performance.now() - started).toBeLessThan(10_000);
    expect(client.status).not.toBe('end');
  });

  it.concurrent(
    'ends the wait for several keys on time, though the release of those it had goes unanswered',
    async () => {
      const { proxy, direct, proxied } = await createFixture();
      const [holder, locks] = [await connect(direct), await connect({ ...proxied, storeTimeout: 600_000 })];
      await locks.acquire('b');
      const refused = locks.acquire(['a', 'b'], { wait: 1_000 }).catch((error) => error);
      await waitForWaiters(locks, 'b');
      proxy.blackHole();
      expect(await refused).toBeInstanceOf(LockBusyError);
      proxy.clearFaults();
      expect(await holder.withLock('a', () => 'ran')).toBe('ran');
    },
  );

  it.concurrent('keeps a lock and its waiter through a restart without data, and tokens rising', async () => {
    const { server, direct } = await createFixture();
    const [a, b] = [await connect(direct), await connect(direct)];
    const first = await a.acquire('order', { ttl: 600_000 });
    const waiting = b.acquire('order', { wait: 30_000 });
    await waitForWaiters(a, 'order');
    await server.restart();
    await waitUntilStoreUp(b);
    await waitForWaiters(a, 'order');
    first.assertHeld();
    await first.release();
    expect((await waiting).fencingToken).toBeGreaterThan(first.fencingToken);
  });

  it.concurrent('keeps the order of waiters through a dropped connection', async () => {
    const { proxy, direct, proxied } = await createFixture();
    const [holder, early, late] = [await connect(direct), await connect(proxied), await connect(direct)];
    const lock = await holder.acquire('order');
    const order: string[] = [];
    const calls = [early.withLock('order', () => order.push('early'))];
    await waitForWaiters(holder, 'order');
    calls.push(late.withLock('order', () => order.push('late')));
    await waitForWaiters(holder, 'order', 2);
    proxy.disconnectAll();
    proxy.clearFaults();
    await waitUntilStoreUp(early);
    await lock.release();
    await Promise.all(calls);
    expect(order).toEqual(['early', 'late']);
  });

  it.concurrent('replaces a connection that went silent', async () => {
    const { proxy, proxied } = await createFixture();
    const locks = await connect({ ...proxied, storeTimeout: 300 });
    proxy.blackHole();
    await expect(locks.acquire('order')).rejects.toBeInstanceOf(LockStoreError);
    proxy.clearFaults({ keepsBrokenConnections: true });
    await waitUntilStoreUp(locks);
    expect(await locks.withLock('order', () => 'ran')).toBe('ran');
  });

  it.concurrent('renews and releases after the scripts were flushed', async () => {
    const { server, direct } = await createFixture();
    const locks = await connect(direct);
    await locks.withLock(
      'order',
      async () => {
        await server.client.script('FLUSH');
        await sleep(1_300);
        await server.client.script('FLUSH');
      },
      { ttl: 1_000 },
    );
    expect(await server.client.exists('lock:order')).toBe(0);
  });

  it.concurrent('lets a waiter in whose subscription was down during the release', async () => {
    const { server, direct } = await createFixture();
    const [a, b] = [await connect(direct), await connect(direct)];
    const lock = await a.acquire('order', { ttl: 600_000 });
    const waiting = b.withLock('order', () => 'ran');
    await waitForWaiters(a, 'order');
    await server.client.call('CLIENT', 'KILL', 'TYPE', 'pubsub');
    await lock.release();
    expect(await waiting).toBe('ran');
  });

  it.concurrent('lets a waiter in when a lease ends with nothing published', async () => {
    const { server, direct } = await createFixture();
    const locks = await connect(direct);
    await server.client.set('lock:order', 'crashed', 'PX', 400);
    expect(await locks.tryAcquire('order')).toBeNull();
    expect(await locks.withLock('order', () => server.client.get('lock:order'))).not.toBe('crashed');
  });

  it.concurrent('refuses new locks, and still releases, when memory is full', async () => {
    const { server, direct } = await createFixture();
    const locks = await connect(direct);
    const lock = await locks.acquire('held');
    await server.client.config('SET', 'maxmemory', '1');
    await expect(locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/OOM/));
    await lock.release();
    expect(await server.client.exists('lock:held')).toBe(0);
  });
});
