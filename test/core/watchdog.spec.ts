import { jest } from '@jest/globals';
import { LockLostError, type LockModuleOptions } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import {
  waitUntilAborted,
  registerCleanup,
  catchError,
  advanceTime,
  recordEventTypes,
  createGate,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
  startApp,
} from './apps.js';

describe('on Redis', () => {
  let redis: Awaited<ReturnType<typeof startRedis>>;
  beforeAll(async () => (redis = await startRedis()));
  afterAll(() => redis.stop());

  async function connect(options: LockModuleOptions = {}) {
    const proxy = await startProxy(redis);
    registerCleanup(() => proxy.stop());
    const app = await startApp({ redis: `redis://${proxy.host}:${proxy.port}`, ...options });
    const otherLocks = (await startApp({ redis: redis.url })).locks;
    await Promise.all([app.locks, otherLocks].map((locks) => waitUntil(() => locks.ping().then(() => true))));
    return { ...app, proxy, otherLocks };
  }

  const timeLeft = (key: string) => redis.client.pttl(`lock:${key}`);
  const GONE = -2;

  /** Resolves once Redis has renewed the key, which may be before its holder knows. */
  async function untilRenewed(key: string) {
    const expiry = () => redis.client.pexpiretime(`lock:${key}`);
    const before = await expiry();
    await waitUntil(async () => (await expiry()) > before);
  }

  it('does not recreate a key that expired and has had another holder since', async () => {
    const { locks, otherLocks } = await connect({ ttl: 1_500 });
    const section = locks.withLock('expired', async ({ signal }) => {
      await redis.client.pexpire('lock:expired', 0);
      await otherLocks.withLock('expired', async () => {});
      await waitUntilAborted(signal);
      return timeLeft('expired');
    });
    expect(await catchError(section)).toMatchObject({
      message: expect.stringMatching(/no longer has it/),
      result: GONE,
    });
  });

  it('ignores the reply to a renewal that arrives after the release began', async () => {
    const { locks, proxy, countMapEntries, logs } = await connect({ ttl: 2_400 });
    const events = recordEventTypes(locks);
    await locks.withLock('crossed', () => (proxy.delay(100), untilRenewed('crossed')));
    expect([events, logs, countMapEntries(), await timeLeft('crossed')]).toEqual([
      ['acquired', 'released'],
      [],
      0,
      GONE,
    ]);
  });

  it('frees a key whose wait was cancelled while the grant was on its way', async () => {
    const { locks, proxy, countMapEntries } = await connect({ ttl: 600_000 });
    const counter = new ConcurrencyCounter();
    const controller = new AbortController();
    proxy.delay(250);
    const call = catchError(locks.withLock('cancelled', counter.runBody, { signal: controller.signal }));
    await waitUntil(async () => (await timeLeft('cancelled')) > 0);
    controller.abort('gone');
    expect(await call).toBe('gone');
    await waitUntil(async () => (await timeLeft('cancelled')) === GONE);
    expect([counter.maxCount, countMapEntries()]).toEqual([0, 0]);
  });

  it('survives a renewal that fails', async () => {
    const { locks, proxy } = await connect({ ttl: 3_000, storeTimeout: 300 });
    const events = recordEventTypes(locks);
    await locks.withLock('retried', async () => {
      proxy.disconnectAll();
      await waitUntil(() => events.includes('store-error'));
      proxy.clearFaults();
      await untilRenewed('retried');
    });
    expect(events).not.toContain('lost');
  });

  it('gives a full lease after a wait of three times the ttl', async () => {
    const { locks, otherLocks } = await connect();
    const held = await otherLocks.acquire('awaited');
    const section = locks.withLock('awaited', () => sleep(100).then(() => timeLeft('awaited')), { ttl: 1_000 });
    await sleep(3_000);
    await held.release();
    expect(await section).toBeGreaterThan(0);
  });

  it('aborts the signal before another holder gets in, when all replies are dropped', async () => {
    const { locks, proxy, otherLocks } = await connect({ ttl: 1_000, storeTimeout: 500 });
    const lock = await locks.acquire('unanswered');
    const { signal } = lock;
    proxy.dropReplies();
    expect(await otherLocks.withLock('unanswered', async () => signal.reason)).toBeInstanceOf(LockLostError);
    expect(() => lock.assertHeld()).toThrow(LockLostError);
  });

  it('lets another holder in after maxHold, when the body never settles', async () => {
    const { locks, otherLocks } = await connect({ ttl: 1_000, maxHold: 2_000 });
    const signal = await new Promise<AbortSignal>((entered) => {
      void locks.withLock('stuck', (lock) => (entered(lock.signal), createGate().opened));
    });
    expect(String(await otherLocks.withLock('stuck', async () => signal.reason))).toMatch(/maxHold of 2000 ms/);
  });
});

describe('to the millisecond', () => {
  it('renews every third of the ttl, and leaves no timer after a reply that follows the release', async () => {
    const { locks, faultyStore } = await startSimulation({ ttl: 900 });
    const events = recordEventTypes(locks);
    faultyStore.getFault = (verb) => (verb === 'renew' ? { responseDelayMs: 50 } : {});
    await runUntilSettled(locks.withLock('a', () => sleep(910)));
    await advanceTime(50);
    expect(faultyStore.sentOperations).toEqual(['acquire', 'renew', 'renew', 'renew', 'release']);
    expect([events, jest.getTimerCount()]).toEqual([['acquired', 'released'], 0]);
  });

  it('counts the lease from the request, and aborts while the store still has it', async () => {
    const { locks, faultyStore } = await startSimulation({ ttl: 1_000 });
    faultyStore.getFault = (verb) => (verb === 'acquire' ? { responseDelayMs: 300 } : { fault: 'lose-request' });
    const section = locks.withLock('a', ({ signal }) => waitUntilAborted(signal).then(() => locks.inspect('a')));
    expect(await runUntilSettled(section)).toMatchObject({ result: { holders: [{ expiresIn: 100 }] } });
  });

  it.each([false, true])(
    'does not charge the wait to the lease (granted with the hint: %s)',
    async (grantsDirectly) => {
      const { locks, otherLocks, faultyStore } = await startSimulation({ ttl: 1_000 });
      faultyStore.grantsDirectly = grantsDirectly;
      void otherLocks.withLock('a', () => sleep(3_000));
      await advanceTime(1);
      const section = locks.withLock('a', async () => {
        faultyStore.getFault = () => ({ fault: 'lose-request' });
        return sleep(850).then(() => 'ran');
      });
      expect(await runUntilSettled(section)).toBe('ran');
    },
  );

  it('renews a lease that arrives nearly spent before the body starts', async () => {
    const { locks, faultyStore } = await startSimulation({ ttl: 1_000 });
    faultyStore.getFault = () => ({ responseDelayMs: faultyStore.sentOperations.length === 0 ? 850 : 0 });
    const state = await runUntilSettled(locks.withLock('a', () => locks.inspect('a')));
    expect(state).toMatchObject({ holders: [{ expiresIn: 1_000 }] });
  });

  it('frees the key within one ttl of maxHold', async () => {
    const { locks, otherLocks } = await startSimulation({ ttl: 1_000, maxHold: 2_000 });
    const start = performance.now();
    await locks.acquire('a');
    const waited = await runUntilSettled(otherLocks.withLock('a', async () => performance.now() - start));
    expect(waited).toBeGreaterThan(2_000);
    expect(waited).toBeLessThanOrEqual(3_000);
  });
});
