import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { startRedis } from '../../tools/servers/redis.js';
import { startApp, createArray } from './apps.js';

const redis = await startRedis();
afterAll(() => redis.stop());

const connect = async () => (await startApp({ redis: redis.url, storeTimeout: 10_000 })).locks;

it.each(['k'.repeat(1_024), `${'€'.repeat(341)}k`, '🔒'.repeat(256)])(
  'takes 1,024 bytes in a key (%#)',
  async (key) => {
    const locks = await connect();
    expect(await locks.withLock(key, () => redis.client.exists(`lock:${key}`))).toBe(1);
    await expect(locks.acquire(`${key}k`)).rejects.toThrow(/at most 1024 bytes/);
  },
);

it('takes 1,000 distinct keys in a call', async () => {
  const locks = await connect();
  const keys = createArray(1_000, (index) => `key:${index}`);
  const countHeld = () => redis.client.exists(keys.map((key) => `lock:${key}`));
  expect(await locks.withLock([...keys, ...keys], countHeld)).toBe(1_000);
  await expect(locks.acquire([...keys, 'one more'])).rejects.toThrow(/at most 1000 keys/);
  await expect(locks.acquire([])).rejects.toThrow(/empty/);
  expect(await countHeld()).toBe(0);
});

it('keeps a line in order while thousands of other keys come and go', async () => {
  const locks = await connect();
  const holder = await locks.acquire('line');
  const order: number[] = [];
  const waiters = createArray(3, (index) => locks.withLock('line', () => order.push(index)));
  await Promise.all(createArray(5_000, (index) => locks.withLock(`passing:${index}`, () => {})));
  expect((await locks.inspect('line')).waiting).toBe(3);
  await holder.release();
  await Promise.all(waiters);
  expect(order).toEqual([0, 1, 2]);
});

it('serves 100,000 waiters or branches, and 20,000 levels of nesting', async () => {
  const script = fileURLToPath(new URL('large-workloads.ts', import.meta.url));
  const run = promisify(execFile)(process.execPath, ['--expose-gc', '--import', 'tsx', script]);
  killOnExit(run.child);
  expect(JSON.parse((await run).stdout)).toEqual({
    retainsFirst: false,
    waiters: 100_000,
    cancelled: 100_000,
    branches: 100_000,
    depthOnOneKey: 20_000,
    depthOnNewKeys: 20_000,
    relay: 20_000,
    left: null,
  });
}, 240_000);
