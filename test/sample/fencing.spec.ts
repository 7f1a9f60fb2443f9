import { fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { StaleHolderException } from '../../sample/database/database.js';
import { MemoryDatabase } from '../../sample/database/memory.database.js';
import { RedisDatabase } from '../../sample/database/redis.database.js';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { getClient, openShop } from './shop.js';

let redis: RedisServer;
let cleanUps: (() => unknown)[] = [];

beforeAll(async () => {
  redis = await startRedis();
});

afterEach(async () => {
  for (const cleanUp of cleanUps) await cleanUp();
  cleanUps = [];
});

afterAll(() => redis.stop());

async function forkPausingShop() {
  const env = { ...process.env, DATABASE_URL: redis.url, LOCK_STORE: 'redis', LOCK_URL: redis.url };
  const child = killOnExit(fork(new URL('paused-shop.ts', import.meta.url), { env, execArgv: ['--import', 'tsx'] }));
  cleanUps.push(() => child.kill('SIGKILL') && once(child, 'exit'));
  const [port] = await once(child, 'message');
  return { child, call: getClient(`http://127.0.0.1:${port}`) };
}

it("refuses the late write of a holder paused past its lease, even before the next holder's write", async () => {
  const check = new EventEmitter();
  const next = await openShop(redis.url, { approve: () => new Promise((finish) => check.emit('begun', finish)) });
  cleanUps.push(() => next.app.close());
  const paused = await forkPausingShop();
  await next.call('POST', '/items/hat/stock', { quantity: 1 });

  const latePurchase = paused.call('POST', '/items/hat/buy');
  await once(paused.child, 'message');
  const nextPurchase = next.call('POST', '/items/hat/buy');
  const [finishCheck] = await once(check, 'begun'); // Both have now read a stock of 1.
  paused.child.kill('SIGCONT');

  expect(await latePurchase).toMatchObject({ status: 409, body: { message: new StaleHolderException().message } });
  expect((await next.call('GET', '/items/hat')).body).toEqual({ stock: 1 });
  finishCheck();
  expect(await nextPurchase).toMatchObject({ status: 201, body: { stockBefore: 1 } });
  expect((await next.call('GET', '/items/hat')).body).toEqual({ stock: 0 });
  expect(await redis.client.keys('shop:order:*')).toHaveLength(1);
});

it.each(['Redis', 'memory'])('lets only the newest token read and write a row in %s', async (kind) => {
  const database = kind === 'Redis' ? new RedisDatabase(redis.url) : new MemoryDatabase();
  if (database instanceof RedisDatabase) cleanUps.push(() => database.onApplicationShutdown());
  const [older, newer] = [Number.MAX_SAFE_INTEGER - 1, Number.MAX_SAFE_INTEGER];

  expect(await database.stampAndRead('row', older)).toBeUndefined();
  await database.writeIfStamped('row', 'first', older);
  expect(await database.stampAndRead('row', newer)).toBe('first');
  await expect(database.writeIfStamped('row', 'late', older)).rejects.toThrow(StaleHolderException);
  await expect(database.stampAndRead('row', older)).rejects.toThrow(StaleHolderException);
  await database.writeIfStamped('row', 'second', newer);
  expect(await database.read('row')).toBe('second');
});
