import 'reflect-metadata';
import { jest } from '@jest/globals';
import { LockBusyError, LockLostError, LockModule, LockService, MemoryLockStore } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import { compileModule } from '../support/apps.js';

const HOUR = 3_600_000;

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const catchError = (call: Promise<unknown>) => call.catch((error: unknown) => error);

async function appOn(module = LockModule.forRoot({ store: new MemoryLockStore() })) {
  const app = await compileModule({ imports: [module] });
  return (await app.init()).get(LockService);
}

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

describe.each([
  ['TestLocks', () => appOn(new TestLocks().module)],
  ['MemoryLockStore', () => appOn()],
])('%s under fake timers', (_name, start) => {
  let locks: LockService;
  beforeEach(async () => void (locks = await start()));

  it('serves callers in turn with the clock standing still, and leaves no timer', async () => {
    const order: number[] = [];
    await Promise.all([1, 2, 3].map((caller) => locks.withLock('key', async () => order.push(caller))));
    expect(order).toEqual([1, 2, 3]);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('runs bodies that sleep far past the ttl', async () => {
    const started = Date.now();
    const calls = [1, 2].map(() => locks.withLock('key', () => sleep(HOUR / 10), { wait: Infinity }));
    await jest.runAllTimersAsync();
    await Promise.all(calls);
    expect(Date.now() - started).toBeGreaterThanOrEqual(HOUR / 5);
  });

  describe.each([
    ['at once', async (ms: number) => jest.advanceTimersByTime(ms)],
    ['step by step', (ms: number) => jest.advanceTimersByTimeAsync(ms)],
  ])('when the clock moves %s', (_how, advance) => {
    it('keeps a held lock', async () => {
      const lock = await locks.acquire('key');
      await advance(HOUR / 10);
      expect(lock.signal.aborted).toBe(false);
      expect(await locks.tryAcquire('key')).toBeNull();
    });

    it('grants a call that has only just begun', async () => {
      const call = locks.withLock('key', () => 'ran');
      await advance(60_000);
      expect(await call).toBe('ran');
    });

    it.each([{}, { mode: 'shared' } as const])('ends a wait as busy, behind a holder with %j', async (options) => {
      await locks.acquire('key', options);
      const failure = catchError(locks.acquire('key'));
      await advance(10_001);
      expect(await failure).toBeInstanceOf(LockBusyError);
    });

    it('keeps to maxHold and minHold', async () => {
      const { signal } = await locks.acquire('long', { maxHold: 5_000 });
      await locks.withLock('job', () => {}, { minHold: 5_000 });
      await advance(4_999);
      expect([signal.aborted, await locks.tryAcquire('job')]).toEqual([false, null]);
      await advance(2);
      expect(signal.reason).toBeInstanceOf(LockLostError);
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });
  });

  it('is not upset by setSystemTime', async () => {
    const first = await locks.acquire('key');
    jest.setSystemTime(Date.now() + HOUR);
    first.assertHeld();
    await first.release();
    jest.setSystemTime(0);
    expect((await locks.acquire('key')).fencingToken).toBeGreaterThan(first.fencingToken);
  });
});

describe('TestLocks alone', () => {
  it('sets no timer for a held lock or a leadership, so that running all timers ends', async () => {
    const locks = new TestLocks();
    const terms: unknown[] = [];
    locks.leadership('job').subscribe((term) => terms.push(term));
    const lock = await locks.acquire('key');
    jest.runAllTimers();
    await jest.runAllTimersAsync();
    jest.advanceTimersByTime(10_000 * HOUR);
    expect([jest.getTimerCount(), lock.signal.aborted]).toEqual([0, false]);
    expect(terms).toEqual([expect.objectContaining({ keys: ['leader:job'] })]);
  });

  it('keeps a lock that was taken before the timers were faked', async () => {
    jest.useRealTimers();
    const locks = new TestLocks();
    const lock = await locks.acquire('key');
    jest.useFakeTimers().advanceTimersByTime(HOUR);
    lock.assertHeld();
    await lock.release();
    expect(await locks.tryAcquire('key')).not.toBeNull();
  });
});
