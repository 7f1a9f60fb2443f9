import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, runContendedCalls, waitForWaiters } from './apps.js';

let server: Awaited<ReturnType<typeof startRedis>>;
beforeAll(async () => (server = await startRedis()));
// The epoch is kept, so that only the first test waits for the grace.
beforeEach(async () => {
  const state = Object.entries(await server.client.hgetall('lock:\0state'));
  await server.client.flushall();
  for (const [field, value] of state)
    if (!field.includes('lock:')) await server.client.hset('lock:\0state', field, value);
});
afterAll(() => server.stop());

const countScriptCalls = async () =>
  Number(/cmdstat_evalsha:calls=(\d+)/.exec(await server.client.info('commandstats'))![1]);

// Pods of different releases share these keys, so a change here needs a migration.
describe('what is stored on Redis', () => {
  it('is a plain string with an expiry for an exclusive lock', async () => {
    const locks = await connect({ redis: server.url });
    const lock = await locks.acquire('order:1');
    expect(await server.client.get('lock:order:1')).toMatch(new RegExp(`^[\\w.-]+:${process.pid}:[\\w-]+/\\w+$`));
    expect(await server.client.pttl('lock:order:1')).toBeGreaterThan(20_000);
    expect(await server.client.set('lock:order:1', 'other', 'PX', 1_000, 'NX')).toBeNull();
    expect(await server.client.get('lock:\0tokens')).toBe(String(lock.fencingToken));
  });

  it.each([
    [{ permits: 3 }, '-3'],
    [{ mode: 'shared' as const }, '0'],
  ])('is a marked sorted set for %j', async (options, marker) => {
    const locks = await connect({ redis: server.url });
    await locks.acquire('pool', options);
    const [{ owner }] = (await locks.inspect('pool')).holders;
    expect(await server.client.zrange('lock:pool', '0', '-1')).toEqual(['\0', owner]);
    expect(Number(await server.client.zscore('lock:pool', '\0')) + 0).toBe(Number(marker));
  });

  it('is a record for each holder and waiter, and an index of the waiters', async () => {
    const [a, b] = [await connect({ redis: server.url }), await connect({ redis: server.url })];
    const lock = await a.acquire('order', { name: 'pay up' });
    const waiting = b.withLock('order', () => {}, { name: 'refund' });
    await waitForWaiters(a, 'order');
    const [member] = await server.client.zrange('lock:\0index', '0', '-1');
    const [, waiter] = /^w10:lock:order\d{16}(.+)$/.exec(member)!;
    expect(await server.client.hgetall('lock:\0state')).toMatchObject({
      'llock:order': expect.stringMatching(/^\d{13} \d{13} 0 \d{16} 1 \S+ pay up$/),
      'qlock:order': expect.stringMatching(/^\d{13} \d{16}$/),
      [`w10:lock:order${waiter}`]: expect.stringMatching(/^\d{13} \d{13} \d{16} 1 30000 \d+ \w+ no refund$/),
    });
    expect(await server.client.pttl('lock:\0state')).toBe(-1);
    await lock.release();
    await waiting;
  });

  it('is a few fields and one counter after any number of keys, which does not run ahead of the clock', async () => {
    const apps = [await connect({ redis: server.url }), await connect({ redis: server.url })];
    await runContendedCalls(apps, 'hot', 50);
    await Promise.all(
      Array.from({ length: 10_000 }, (_, index) => apps[0].withLock(`key:${index >> 1}`, async () => {})),
    );
    await waitUntil(async () => (await server.client.dbsize()) === 2);
    expect((await server.client.hkeys('lock:\0state')).filter((field) => field.includes('lock:'))).toEqual([]);
    const [seconds, micros] = (await server.client.time()).map(Number);
    expect(Number(await server.client.get('lock:\0tokens'))).toBeLessThan(seconds * 1e6 + micros + 2_000);
  });

  it("leaves other people's values alone, and lets the rest of their batch through", async () => {
    await server.client.zadd('scores', 1, 'ann');
    await server.client.hset('profile', 'name', 'ann');
    const locks = await connect({ redis: server.url, prefix: '' });
    const results = await Promise.all([
      locks.tryAcquire('scores', { mode: 'shared' }),
      locks.tryAcquire('profile'),
      locks.tryAcquire('free'),
    ]);
    expect(results.map(Boolean)).toEqual([false, false, true]);
    expect(await server.client.zrange('scores', '0', '-1')).toEqual(['ann']);
  });
});

it('sends the operations of one tick in few scripts', async () => {
  const locks = await connect({ redis: server.url });
  const before = await countScriptCalls();
  await Promise.all(Array.from({ length: 640 }, (_, index) => locks.withLock(`key:${index}`, async () => {})));
  expect((await countScriptCalls()) - before).toBeLessThanOrEqual(30);
});
