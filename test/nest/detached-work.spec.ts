import { once } from 'node:events';
import { setImmediate as roundTrip, setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { CqrsModule, EventBus, EventsHandler } from '@nestjs/cqrs';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Redis } from 'ioredis';
import { currentLock, Locked, type LockService } from 'nestjs-locked';
// Version 3 runs a queued job in the async context of the previous job.
import pLimit from 'p-limit3';
import pg from 'pg';
import { firstValueFrom, from } from 'rxjs';
import { startPostgres } from '../../tools/servers/postgres.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { registerCleanup, connect, closeAfterTest, createGate, startApp, waitForWaiters } from '../support/apps.js';

let redis: RedisServer;

beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

class Credited {
  constructor(readonly id: string) {}
}

@Injectable()
class Wallets {
  balance = 0;
  writes = 0;

  constructor(
    readonly events: EventEmitter2,
    readonly bus: EventBus,
  ) {}

  @Locked('wallet:<_id>')
  async credit(_id: string, between?: () => unknown) {
    const { balance } = this;
    between?.();
    await sleep(5);
    this.balance = balance + 1;
    this.writes++;
  }

  @OnEvent('credited')
  @Locked('wallet:<_event.id>')
  async addBonus(_event: Credited) {
    await this.add();
  }

  @Locked('wallet:<id>')
  async creditAndAwaitListeners(id: string) {
    await this.add();
    await this.events.emitAsync('credited', new Credited(id));
  }

  async add() {
    const { balance } = this;
    await roundTrip();
    this.balance = balance + 1;
    this.writes++;
  }
}

@EventsHandler(Credited)
class BonusHandler {
  constructor(private readonly wallets: Wallets) {}

  @Locked('wallet:<_event.id>')
  async handle(_event: Credited) {
    await this.wallets.add();
  }
}

async function startWallets() {
  const imports = [EventEmitterModule.forRoot(), CqrsModule.forRoot()];
  const { app } = await startApp({ redis: redis.url }, { imports, providers: [Wallets, BonusHandler] });
  return app.get(Wallets);
}

describe('work that a locked body starts between its read and its write waits for the lock', () => {
  it.each<[string, (wallets: Wallets) => unknown]>([
    ['a listener of @nestjs/event-emitter', ({ events }) => events.emit('credited', new Credited('a'))],
    ['a handler on the CQRS event bus', ({ bus }) => bus.publish(new Credited('a'))],
    ['a call that is not awaited', (wallets) => void wallets.credit('a')],
    ['a promise that RxJS converts', (wallets) => void firstValueFrom(from(wallets.credit('a')))],
    ['a timer', (wallets) => setTimeout(() => wallets.credit('a'))],
  ])('%s', async (_, start) => {
    const wallets = await startWallets();
    for (let request = 0; request < 10; request++) await wallets.credit('a', () => start(wallets));
    await waitUntil(() => wallets.writes === 20);

    expect(wallets.balance).toBe(20);
  });
});

it('a listener that the body awaits through emitAsync re-enters', async () => {
  const wallets = await startWallets();
  await Promise.all(Array.from({ length: 10 }, () => wallets.creditAndAwaitListeners('a')));

  expect(wallets.balance).toBe(20);
});

describe("a stranger's call waits, although it runs in the holder's async context", () => {
  /** `touch` runs under the lock. `submit` runs outside it, and has the shared resource run a call. */
  async function expectToWait(locks: LockService, touch: () => unknown, submit: (call: () => void) => unknown) {
    const [touched, finish] = [createGate(), createGate()];
    const tokens: Record<string, number> = {};
    const holder = locks.withLock('a', async ({ fencingToken }) => {
      tokens.holder = fencingToken;
      await touch();
      touched.open();
      await finish.opened;
    });
    await touched.opened;

    await submit(() => {
      tokens.inherited = currentLock().fencingToken;
      void locks.withLock('a', async ({ fencingToken }) => (tokens.stranger = fencingToken));
    });
    await waitForWaiters(locks, 'a');
    expect(tokens).toEqual({ holder: tokens.holder, inherited: tokens.holder });

    finish.open();
    await holder;
    expect(await waitUntil(() => tokens.stranger)).toBeGreaterThan(tokens.holder);
  }

  it('from a p-limit queue', async () => {
    const [limit, slot] = [pLimit(1), createGate()];
    const submit = async (call: () => void) => {
      const queued = limit(call);
      await roundTrip();
      slot.open();
      await queued;
    };
    await expectToWait(await connect({ redis: redis.url }), () => void limit(() => slot.opened), submit);
  });

  it("from a callback of pg's pool", async () => {
    const pool = new pg.Pool({ connectionString: closeAfterTest(await startPostgres()).url, max: 1 });
    registerCleanup(() => pool.end());
    const submit = (call: () => void) => pool.query('SELECT 1', call);
    await expectToWait(await connect({ redis: redis.url }), () => pool.query('SELECT 1'), submit);
  });

  it('from an ioredis subscriber that connects lazily', async () => {
    const subscriber = closeAfterTest(new Redis(redis.url, { lazyConnect: true }));
    const submit = (call: () => void) =>
      Promise.all([once(subscriber.on('message', call), 'message'), redis.client.publish('news', 'hello')]);
    await expectToWait(await connect({ redis: redis.url }), () => subscriber.subscribe('news'), submit);
  });
});
