import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { MurLock, MurLockModule } from 'murlock';
import { LockBusyError, Locked, LockModule, type LockModuleOptions, RedlockStore } from 'nestjs-locked';
import { Mutex } from 'redis-semaphore';
// @ts-expect-error Its `exports` leave out its types.
import Redlock from 'redlock';
import { startRedis } from '../../tools/servers/redis.js';
import { startAll, stopAll } from '../../tools/servers/server-process.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bootModule, compileModule, closeAfterTest, getLockService } from '../support/apps.js';

type Body = () => Promise<unknown>;

/** The old release: one attempt to run a body under the lock of order 1, which rejects if that is taken. */
type OldRelease = (body: Body) => Promise<unknown>;

let servers: Awaited<ReturnType<typeof startRedis>>[];

beforeAll(async () => {
  servers = await startAll([startRedis(), startRedis(), startRedis()]);
});
afterAll(() => stopAll(servers));

function redlockOn(nodes: typeof servers): OldRelease {
  const clients = nodes.map(({ client }) => client);
  const redlock = new Redlock(clients, { retryCount: 0 });
  return async (body) => {
    const lock = await redlock.acquire(['order:1'], 30_000);
    await body().finally(() => lock.release());
  };
}

const redisSemaphore: OldRelease = async (body) => {
  const mutex = new Mutex(servers[0].client, 'order:1', { acquireAttemptsLimit: 1, retryInterval: 1 });
  await mutex.acquire();
  await body().finally(() => mutex.release());
};

async function murlock(lockKeyPrefix: 'default' | 'custom'): Promise<OldRelease> {
  @Injectable()
  class OrderService {
    @MurLock(30_000, 'id')
    async pay(id: string, body: Body) {
      await body();
      return id;
    }
  }
  const options = { redisOptions: { url: servers[0].url }, wait: 1, maxAttempts: 1, lockKeyPrefix };
  const app = await closeAfterTest(
    await compileModule({
      imports: [MurLockModule.forRoot({ ...options, logLevel: 'none' })],
      providers: [OrderService],
    }),
  ).init();
  return (body) => app.get(OrderService).pay('1', body);
}

async function newRelease(template: string | string[], options: LockModuleOptions) {
  @Injectable()
  class OrderService {
    @Locked(template)
    async pay(id: string, body: Body) {
      await body();
      return id;
    }
  }
  const app = await bootModule({ imports: [LockModule.forRoot(options)], providers: [OrderService] });
  const locks = await getLockService(app);
  return { locks, pay: (body: Body) => app.get(OrderService).pay('1', body) };
}

const onOne = (prefix: string) => () => ({ redis: servers[0].url, prefix });
const onAll = () => ({ store: new RedlockStore(servers.map(({ url }) => url)), prefix: '' });

const REDLOCK_BUSY = /unable to achieve a quorum/;
const MURLOCK_BUSY = /Failed to obtain lock/;

describe.each([
  ['redlock on one server', () => redlockOn([servers[0]]), REDLOCK_BUSY, 'order:<id>', onOne('')],
  ['redlock on three servers', () => redlockOn(servers), REDLOCK_BUSY, 'order:<id>', onAll],
  ["redis-semaphore's Mutex", () => redisSemaphore, /timeout/, 'order:<id>', onOne('mutex:')],
  ['murlock', () => murlock('default'), MURLOCK_BUSY, 'OrderService:pay:<id>', onOne('')],
  ['murlock with a custom prefix', () => murlock('custom'), MURLOCK_BUSY, '<id>', onOne('')],
  [
    'murlock, while the key is renamed',
    () => murlock('default'),
    MURLOCK_BUSY,
    ['OrderService:pay:<id>', 'order:<id>'],
    onOne(''),
  ],
])('a rolling deploy from %s', (_, startOld, busy, template, options) => {
  it('keeps the new release out while the old one holds the key', async () => {
    const [old, { pay }] = [await startOld(), await newRelease(template, { ...options(), wait: 0 })];
    const body = jest.fn(async () => {});

    await old(() => expect(pay(body)).rejects.toThrow(LockBusyError));
    expect(body).not.toHaveBeenCalled();

    await waitUntil(() => pay(body));
    expect(body).toHaveBeenCalledTimes(1);
  });

  it('keeps the old release out while the new one holds the key', async () => {
    const [old, { pay }] = [await startOld(), await newRelease(template, options())];
    const body = jest.fn(async () => {});

    await pay(() => expect(old(body)).rejects.toThrow(busy));
    expect(body).not.toHaveBeenCalled();

    await waitUntil(() => old(body).then(() => true));
    expect(body).toHaveBeenCalledTimes(1);
  });

  it('lets a waiter in after the old release, which publishes nothing, long before the lease would end', async () => {
    const [old, { pay, locks }] = [await startOld(), await newRelease(template, options())];
    const key = [template].flat()[0].replace('<id>', '1');
    const order: string[] = [];
    let paid: Promise<string> | undefined;

    await old(async () => {
      paid = pay(async () => order.push('new'));
      await waitUntil(async () => (await locks.inspect(key)).waiting === 1);
      order.push('old');
    });
    await paid;

    expect(order).toEqual(['old', 'new']);
  });
});
