// What one call, request or listener does must not reach another.
import { AsyncLocalStorage } from 'node:async_hooks';
import { jest } from '@jest/globals';
import { HttpException, Logger } from '@nestjs/common';
import {
  LockBusyError,
  LockError,
  LockLostError,
  LockStoreError,
  LockUsageError,
  MemoryLockStore,
  RedisLockStore,
} from 'nestjs-locked';
import { of } from 'rxjs';
import { waitUntil } from '../../tools/servers/wait-until.js';
import {
  waitUntilAborted,
  catchError,
  advanceTime,
  forceReleaseKey,
  isHeld,
  runUntilSettled,
  startSimulation,
  sleep,
  startApp,
} from './apps.js';
import { FaultInjectingStore } from './fault-injecting-store.js';

const ran = async () => 'ran';
const request = new AsyncLocalStorage<string>();

afterEach(() => jest.restoreAllMocks());

describe("a request's async context", () => {
  it("does not reach another request's abort listener, nor the events, through the shared timer", async () => {
    const { locks } = await startApp({ store: new MemoryLockStore() });
    const seen: unknown[] = [];
    locks.events$.subscribe(({ type }) => type === 'lost' && seen.push(request.getStore()));
    const { signal } = await request.run('A', () => locks.acquire('a', { maxHold: 60 }));
    signal.addEventListener('abort', () => seen.push(request.getStore()));
    await request.run('B', () => locks.acquire('b', { maxHold: 20 }));
    await waitUntilAborted(signal);
    expect(seen).toEqual([undefined, undefined, undefined]);
  });

  it('does not reach the store, where a campaign would go on in it for ever', async () => {
    const store = new MemoryLockStore();
    const faultyStore = new FaultInjectingStore(store);
    const seen: unknown[] = [];
    faultyStore.getFault = () => (seen.push(request.getStore()), {});
    const [leader, follower] = [await startApp({ store }), await startApp({ store: faultyStore })];
    await leader.locks.acquire('leader:jobs');
    request.run('A', () => follower.locks.leadership('jobs').subscribe());
    await request.run('B', () => follower.locks.withLock('b', ran));
    await waitUntil(() => seen.length >= 5);
    expect(new Set(seen)).toEqual(new Set([undefined]));
  });
});

it('goes on renewing and timing out when the logger throws', async () => {
  const { locks, otherLocks } = await startSimulation({ ttl: 300 });
  jest.spyOn(Logger.prototype, 'error').mockImplementation(() => {
    throw new Error('The logger is broken');
  });
  const [lost, kept] = [await locks.acquire('a', { maxHold: 10 }), await locks.acquire('b')];
  const waiter = catchError(locks.acquire('b', { wait: 1_000 }));
  await advanceTime(2_000);
  expect([lost.signal.aborted, kept.signal.aborted, await isHeld(otherLocks, 'b')]).toEqual([true, false, true]);
  expect(await waiter).toBeInstanceOf(LockBusyError);
});

describe('an Observable from withLock', () => {
  it('frees its other keys when one is lost before anybody has subscribed', async () => {
    const { locks, otherLocks } = await startSimulation();
    await locks.withLock(['a', 'b'], async () => of(1));
    await forceReleaseKey(otherLocks, 'a');
    await advanceTime(5);
    expect(await isHeld(otherLocks, 'b')).toBe(false);
  });

  it('leaves the queue when it is unsubscribed from, and starts no minHold', async () => {
    const { locks, otherLocks } = await startSimulation();
    const holder = await otherLocks.acquire('a');
    const subscription = locks.withLock('a', () => of(1), { minHold: 60_000 }).subscribe();
    await advanceTime(10);
    subscription.unsubscribe();
    await advanceTime(0);
    expect((await otherLocks.inspect('a')).waiting).toBe(0);
    await holder.release();
    await advanceTime(1_000);
    expect(await isHeld(otherLocks, 'a')).toBe(false);
  });
});

it('refuses the options that a call could not honour', async () => {
  const { locks } = await startSimulation();
  await expect(locks.acquire('a', { reentrant: true })).rejects.toThrow(/remove "reentrant"/);
  await expect(locks.acquire('a', { onBusy: ran as never })).rejects.toThrow(/Call tryAcquire/);
  await expect(locks.tryAcquire('a', { onBusy: 'throw' })).rejects.toThrow(/remove "onBusy"/);
  expect(() => new RedisLockStore('redis://127.0.0.1:1', null as never)).toThrow(LockUsageError);
  expect(await locks.tryAcquire('a', { reentrant: false, onBusy: 'skip' })).not.toBeNull();
});

it("keeps keys and hosts out of every error's message and JSON, and in its details and stack", async () => {
  const { locks, otherLocks, faultyStore } = await startSimulation();
  await otherLocks.acquire('secret:1');
  const errors = [
    await catchError(locks.acquire('secret:1', { wait: 0 })),
    await runUntilSettled(locks.withLock('secret:2', () => sleep(20), { maxHold: 10 })),
    await catchError(locks.acquire('secret:1', { permits: 2 })),
  ] as LockError[];
  faultyStore.getFault = () => {
    throw new Error('connect ECONNREFUSED secret:6379');
  };
  errors.push((await catchError(locks.acquire('a'))) as LockError);

  expect(errors).toEqual(
    [LockBusyError, LockLostError, LockUsageError, LockStoreError].map((type) => expect.any(type)),
  );
  expect(errors.map((error) => error instanceof HttpException)).toEqual([true, false, false, true]);
  expect(errors.map((error) => error instanceof LockError && error.getStatus())).toEqual([409, 500, 500, 503]);
  for (const error of errors) {
    expect(error.message + JSON.stringify(error)).not.toContain('secret');
    expect(error.details).toContain('secret');
    expect(error.stack).toMatch(new RegExp(`^${error.name}: .*secret.*\\n +at `));
  }
  expect(new Error() instanceof LockError).toBe(false);
});
