import { inspect } from 'node:util';
import { Redis } from 'ioredis';
import { Redis as Redis5 } from 'ioredis5';
import { LockStoreError, LockUsageError, RedisLockStore, type RedisSource } from 'nestjs-locked';
import { startRedis } from '../../tools/servers/redis.js';
import {
  connect,
  runContendedCalls,
  closeAfterTest,
  isIncreasing,
  startApp,
  startReplicated,
  waitUntilStoreUp,
} from './apps.js';

let server: Awaited<ReturnType<typeof startRedis>>;
beforeAll(async () => (server = await startRedis()));
afterAll(() => server.stop());

async function expectLocking(redis: () => RedisSource | undefined) {
  const apps = [await connect({ redis: redis() }), await connect({ redis: redis() })];
  const { total, tokens } = await runContendedCalls(apps, 'order', 5);
  expect(total).toBe(10);
  expect(isIncreasing(tokens) && tokens.every(Number.isSafeInteger)).toBe(true);
}

describe.each([
  ['ioredis 5', Redis5 as unknown as typeof Redis],
  ['ioredis 6', Redis],
])('a borrowed client of %s', (_name, Client) => {
  it.each([
    { stringNumbers: true },
    { lazyConnect: true, enableOfflineQueue: false },
    { enableAutoPipelining: true },
    { keyPrefix: 'app:', db: 3 },
    { commandTimeout: 1, maxRetriesPerRequest: 0, lazyConnect: true },
    { retryStrategy: null, autoResubscribe: false, autoResendUnfulfilledCommands: false },
    { protocol: 3, replyMapping: 'resp3' },
  ])('works with %j', (options) => expectLocking(() => closeAfterTest(new Client(server.url, options as object))));

  it('keeps its keyPrefix and selected database, and stays open', async () => {
    const client = closeAfterTest(new Client(server.url, { keyPrefix: 'app:' }));
    await client.select(5);
    const { locks, close } = await startApp({ redis: client });
    await locks.withLock('order', async () => {
      expect(await client.exists('lock:order')).toBe(1);
      const keys = [];
      for await (const key of locks.list()) keys.push(key);
      expect(keys).toEqual(['order']);
    });
    await close();
    expect(await client.ping()).toBe('PONG');
  });

  it('works while it is subscribed or blocked', async () => {
    const [subscriber, blocked] = [closeAfterTest(new Client(server.url)), closeAfterTest(new Client(server.url))];
    await subscriber.subscribe('news');
    blocked.blpop('jobs', 0).catch(() => {});
    const clients = [subscriber, blocked];
    await expectLocking(() => clients.pop());
  });

  it('shows no password when it is wrong', async () => {
    const client = new Client({
      host: server.host,
      port: server.port,
      username: 'nobody',
      password: 'hunter2',
      lazyConnect: true,
    });
    const { locks, logs } = await startApp({ redis: client });
    const error = await locks.acquire('order').catch((error) => error);
    expect(error).toBeInstanceOf(LockStoreError);
    expect(error.details).toMatch(/WRONGPASS/);
    expect(inspect([error, logs, locks], { depth: 10 })).not.toContain('hunter2');
  });

  it('does not fall back to database 0', async () => {
    const { locks } = await startApp({ redis: new Client(server.url, { db: 99, lazyConnect: true }) });
    await expect(locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/DB index/));
  });
});

describe('a server that denies permissions', () => {
  async function userWith(...rules: string[]) {
    const username = `user${Math.random()}`;
    await server.client.call('ACL', 'SETUSER', username, 'on', '>secret', '~lock:*', 'allchannels', '+@all', ...rules);
    return { host: server.host, port: server.port, username, password: 'secret' };
  }

  it.each([['resetchannels'], ['-@pubsub'], ['-@dangerous'], ['-wait'], ['-script'], ['-client']])(
    'works with %s',
    async (rule) => {
      const user = await userWith(rule);
      await expectLocking(() => user);
    },
  );

  it('works with INFO, CONFIG and WAIT removed', async () => {
    const bare = closeAfterTest(
      await startRedis({
        args: ['CONFIG', 'WAIT', 'INFO'].flatMap((name) => ['--rename-command', name, `${name}-hidden`]),
      }),
    );
    await expectLocking(() => bare.url);
  });

  it('names the cause when scripts are withheld', async () => {
    const { locks } = await startApp({ redis: await userWith('-@scripting') });
    await expect(locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/NOPERM.*eval/));
  });
});

it('boots while the server is down, names the cause, and recovers', async () => {
  const server = closeAfterTest(await startRedis());
  await server.kill();
  const { locks, logs } = await startApp({ redis: server.url });
  await expect(locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/ECONNREFUSED/));
  await expect(locks.tryAcquire('order')).rejects.toBeInstanceOf(LockStoreError);
  expect(logs).toHaveLength(1);
  await server.restart();
  await waitUntilStoreUp(locks);
  expect(await locks.withLock('order', () => 'ran')).toBe('ran');
});

it('works without WAIT, unless replicas were demanded', async () => {
  const { primary } = await startReplicated();
  await primary.client.call('ACL', 'SETUSER', 'default', '-wait');
  const lenient = await startApp({ redis: primary.url });
  expect(await lenient.locks.withLock('order', () => 'ran')).toBe('ran');
  expect(lenient.logs).toEqual([expect.stringMatching(/does not allow WAIT/)]);
  const strict = await startApp({ store: new RedisLockStore(primary.url, { replicas: 1 }) });
  await expect(strict.locks.acquire('order')).rejects.toHaveProperty('details', expect.stringMatching(/NOPERM/));
});

it('warns once that the server may evict locks', async () => {
  const evicting = closeAfterTest(await startRedis({ args: ['--maxmemory-policy', 'allkeys-lru'] }));
  const { locks, logs } = await startApp({ redis: evicting.url });
  await locks.ping();
  await evicting.client.call('CLIENT', 'KILL', 'TYPE', 'normal');
  await locks.ping();
  expect(logs).toEqual([expect.stringMatching(/evict.*allkeys-lru/)]);
});

it.each([
  ['', /empty/],
  ['postgres://user:hunter2@db', /redis:\/\//],
  ['redis://:hunter2@[db', /malformed/],
  ['redis://db/shop', /database number/],
  [{}, /no host/],
  [{ host: undefined, port: 6379 }, /no host/],
  [{ host: 'db', port: NaN }, /port/],
  [{ url: 'redis://:hunter2@db' }, /"url"/],
  [{ sentinels: [{ host: 'db', port: 26379 }] }, /"name"/],
  [{ duplicate() {} }, /another library/],
  [null, /none of these/],
])('refuses the setting %j', (setting, cause) => {
  const build = () => new RedisLockStore(setting as never);
  expect(build).toThrow(LockUsageError);
  expect(build).toThrow(cause);
  expect(build).not.toThrow(/hunter2/);
});

it.each([{ replicas: -1 }, { replicas: '1' }, { replica: 1 }])('refuses the store options %j', (options) => {
  expect(() => new RedisLockStore(server.url, options as never)).toThrow(/replicas/);
});
