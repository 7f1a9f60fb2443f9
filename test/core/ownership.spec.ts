import { EventEmitter, on } from 'node:events';
import { Inject, Injectable } from '@nestjs/common';
import { currentLock, LockBusyError, Locked } from 'nestjs-locked';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { createGate, ConcurrencyCounter, sleep, startApp, createArray } from './apps.js';

const redis = await startRedis();
afterAll(() => redis.stop());

type Work = () => unknown;

@Injectable()
class Refunds {
  @Locked('order:<_id>')
  async cancel(_id: string | number, work: Work) {
    return work();
  }
}

@Injectable()
class Orders {
  constructor(@Inject(Refunds) readonly refunds: Refunds) {}

  @Locked('order:<_id>')
  async pay(_id: string, work: Work) {
    return work();
  }
}

async function startShop() {
  const { module, locks } = await startApp({ redis: redis.url, storeTimeout: 10_000 }, [Orders, Refunds]);
  const orders = module.get(Orders);
  return { locks, orders, refunds: orders.refunds };
}

const isHeld = async (key = 'order:1') => (await redis.client.exists(`lock:${key}`)) === 1;

it('keeps two calls of one app apart', async () => {
  const { orders } = await startShop();
  const counter = new ConcurrencyCounter();
  await Promise.all(createArray(2, () => orders.pay('1', counter.runBody)));
  expect(counter).toMatchObject({ runCount: 2, maxCount: 1 });
});

it('re-enters from another service, and still holds after that returns or throws', async () => {
  const { orders, refunds } = await startShop();
  await orders.pay('1', async () => {
    expect(await refunds.cancel('1', () => 'cancelled')).toBe('cancelled');
    expect(await isHeld()).toBe(true);
    await expect(refunds.cancel('1', () => Promise.reject(new Error('declined')))).rejects.toThrow('declined');
    expect(await isHeld()).toBe(true);
  });
  expect(await isHeld()).toBe(false);
});

it('loses no update between parallel branches', async () => {
  const { orders, refunds } = await startShop();
  const add = async () => {
    const count = Number(await redis.client.get('counter'));
    await sleep(20);
    await redis.client.set('counter', count + 1);
  };
  await orders.pay('1', () => Promise.all(createArray(2, () => refunds.cancel('1', add))));
  expect(await redis.client.get('counter')).toBe('2');
});

it('keeps others out for a nested call that was not awaited', async () => {
  const [{ orders, refunds }, other] = await Promise.all(createArray(2, startShop));
  const order: string[] = [];
  const { open, opened } = createGate();
  await orders.pay('1', () => void refunds.cancel('1', () => opened.then(() => order.push('nested'))));
  const otherLocks = other.orders.pay('1', () => order.push('otherLocks'));
  await waitUntil(async () => (await other.locks.inspect('order:1')).waiting === 1);
  open();
  await otherLocks;
  expect(order).toEqual(['nested', 'otherLocks']);
});

it('acquires afresh for each message of a consumer that was started inside a lock', async () => {
  const { orders, refunds } = await startShop();
  const queue = new EventEmitter();
  const seen: [number, boolean][] = [];
  const note = async () => seen.push([currentLock().fencingToken, await isHeld()]);
  const consume = async () => {
    for await (const [id] of on(queue, 'message')) if ((await refunds.cancel(id, note)) === 3) return;
  };
  let consumer!: Promise<void>;
  await orders.pay('1', () => ((consumer = consume()), note()));
  createArray(2, () => queue.emit('message', '1'));
  await consumer;
  expect(seen.map(([, held]) => held)).toEqual([true, true, true]);
  expect(new Set(seen.map(([token]) => token)).size).toBe(3);
});

it('makes one lock of a key, whichever class, type of id or call names it', async () => {
  const counter = new ConcurrencyCounter();
  const calls = (await Promise.all(createArray(2, startShop))).flatMap(({ orders, refunds, locks }) => [
    orders.pay('1', counter.runBody),
    refunds.cancel(1, counter.runBody),
    locks.withLock('order:1', counter.runBody),
  ]);
  await Promise.all(calls);
  expect(counter).toMatchObject({ runCount: 6, maxCount: 1 });
});

it('takes several keys in any order without deadlock, and none on a time-out', async () => {
  const [one, two] = (await Promise.all(createArray(2, startShop))).map(({ locks }) => locks);
  const counter = new ConcurrencyCounter();
  const both = () => [one.withLock(['a', 'b'], counter.runBody), two.withLock(['b', 'a', 'a'], counter.runBody)];
  await Promise.all(createArray(10, both).flat());
  expect(counter).toMatchObject({ runCount: 20, maxCount: 1 });

  await one.withLock('b', async () => {
    await expect(two.withLock(['b', 'a', 'a'], counter.runBody, { wait: 200 })).rejects.toThrow(LockBusyError);
    expect(await isHeld('a')).toBe(false);
  });
  await waitUntil(async () => !(await isHeld('b')));
  expect(counter.runCount).toBe(20);
});

it('runs a short job once a tick on 20 instances whose clocks are up to 2 s apart', async () => {
  const ticks: number[] = [];
  @Injectable()
  class Jobs {
    @Locked('report', { onBusy: 'skip', minHold: 3_000 })
    async report(tick: number) {
      ticks.push(tick);
      await sleep(5);
    }
  }
  const apps = await Promise.all(createArray(20, () => startApp({ redis: redis.url, storeTimeout: 10_000 }, [Jobs])));
  await Promise.all(apps.map(({ locks }) => locks.ping()));
  const fire = (tick: number, spread: number) =>
    Promise.all(apps.map(({ module }, i) => sleep((i * spread) / 19).then(() => module.get(Jobs).report(tick))));

  await fire(1, 2_000);
  await waitUntil(async () => !(await isHeld('report')));
  await fire(2, 0);
  expect(ticks).toEqual([1, 2]);
  expect(apps[0].logs).toEqual([]);
});
