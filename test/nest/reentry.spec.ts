import { tracingChannel } from 'node:diagnostics_channel';
import { setImmediate as roundTrip } from 'node:timers/promises';
import { EventEmitter2 } from '@nestjs/event-emitter';
import { currentLock, LockReentryError, Locked, MemoryLockStore } from 'nestjs-locked';
import pLimit from 'p-limit';
import { firstValueFrom, mergeMap, timer } from 'rxjs';
import { registerCleanup, startApp } from '../support/apps.js';

type Call = () => Promise<number>;
type Route = (call: Call) => Promise<unknown>;

class Orders {
  @Locked('order')
  async pay(route: Route) {
    await roundTrip();
    return [currentLock().fencingToken, await route(() => this.ship())];
  }

  @Locked('order', { wait: 100 })
  async ship() {
    return currentLock().fencingToken;
  }
}

const start = async () => (await startApp({ store: new MemoryLockStore() })).locks.bind(new Orders());

async function nested(depth: number, call: Call): Promise<number> {
  await roundTrip();
  return await (depth === 0 ? call() : nested(depth - 1, call));
}

const SEEN_THROUGH: [string, Route][] = [
  ['await', async (call) => await call()],
  ['a returned promise', async (call) => call()],
  ['a then chain', (call) => roundTrip().then(call).then(Number).finally(roundTrip)],
  ['Promise.all', async (call) => (await Promise.all([call(), call()]))[1]],
  ['Promise.allSettled', async (call) => Reflect.get((await Promise.allSettled([call()]))[0], 'value')],
  ['Promise.race', (call) => Promise.race([call(), new Promise(() => {})])],
  ['a hundred async functions', (call) => nested(100, call)],
  ['emitAsync', async (call) => (await (new EventEmitter2().on('paid', call) as EventEmitter2).emitAsync('paid'))[0]],
  ['a tracing channel', async (call) => tracingChannel('orders').tracePromise(call)],
];

const BLIND_SPOTS: [string, Route][] = [
  ['p-limit', (call) => pLimit(1)(call)],
  ['RxJS', (call) => firstValueFrom(timer(1).pipe(mergeMap(call)))],
  ['a callback', (call) => new Promise((resolve, reject) => setTimeout(() => call().then((n) => resolve(n), reject)))],
  [
    'a promise with two consumers',
    async (call) => {
      const shipped = call();
      shipped.catch(() => {});
      return await shipped;
    },
  ],
];

it.each(SEEN_THROUGH)('a call re-enters through %s', async (_, route) => {
  const [outer, inner] = await (await start()).pay(route);
  expect(inner).toBe(outer);
});

describe.each(BLIND_SPOTS)('a call behind %s', (_, route) => {
  it('fails with an error that names both methods and the remedy', async () => {
    const error = await (await start()).pay(route).catch((error) => error);

    expect(error).toBeInstanceOf(LockReentryError);
    for (const name of ['Orders.pay', 'Orders.ship', 'lock.reenter']) expect(error.details).toContain(name);
  });

  it('re-enters with lock.reenter', async () => {
    const [outer, inner] = await (
      await start()
    ).pay((call) => {
      const lock = currentLock();
      return route(() => lock.reenter(call));
    });
    expect(inner).toBe(outer);
  });
});

it("the app's stack trace settings neither matter nor change", async () => {
  const orders = await start();
  const { stackTraceLimit, prepareStackTrace } = Error;
  registerCleanup(() => Object.assign(Error, { stackTraceLimit, prepareStackTrace }));
  const custom = { stackTraceLimit: 0, prepareStackTrace: () => 'no stack' };
  Object.assign(Error, custom);

  const [outer, inner] = await orders.pay((call) => nested(20, call));
  expect([inner, Error.stackTraceLimit, Error.prepareStackTrace]).toEqual([outer, ...Object.values(custom)]);
});
