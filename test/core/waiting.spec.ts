import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { jest } from '@jest/globals';
import { currentLock, LockBusyError, LockLostError, LockStoreError } from 'nestjs-locked';
import {
  catchError,
  advanceTime,
  isHeld,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
  createArray,
} from './apps.js';

const ran = async () => 'ran';

describe('callers of one process', () => {
  it('go in order, whatever their terms', async () => {
    const { locks } = await startSimulation();
    const order: number[] = [];
    const terms = [{}, { ttl: 900 }, { mode: 'shared' }, { mode: 'shared' }, { minHold: 20 }] as const;
    await runUntilSettled(
      Promise.all(createArray(20, (i) => locks.withLock('a', async () => order.push(i), terms[i % 5]))),
    );
    expect(order).toEqual(createArray(20, (i) => i));
  });

  it('hand a lease to at most 64 callers, each with a higher token', async () => {
    const { locks, faultyStore } = await startSimulation();
    const tokens = await Promise.all(createArray(641, () => locks.withLock('a', async (lock) => lock.fencingToken)));
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
    expect(faultyStore.sentOperations.filter((verb) => verb === 'acquire')).toHaveLength(11);
  });

  it('let another process in after 5 ms', async () => {
    const { locks, otherLocks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const local = Promise.all(createArray(50, () => locks.withLock('a', () => counter.runBody(1))));
    await advanceTime(2);
    expect(await runUntilSettled(otherLocks.withLock('a', async () => counter.runCount))).toBeLessThanOrEqual(7);
    await runUntilSettled(local);
    expect(counter).toMatchObject({ runCount: 50, maxCount: 1 });
  });

  it('each keep their own async context and handle', async () => {
    const { locks } = await startSimulation();
    const request = new AsyncLocalStorage<number>();
    const call = () => locks.withLock('a', async (lock) => currentLock() === lock && request.getStore());
    expect(await Promise.all(createArray(10, (i) => request.run(i, call)))).toEqual(createArray(10, (i) => i));
  });

  it('each keep their own ttl and maxHold', async () => {
    const { locks } = await startSimulation();
    const lease = (ttl: number) => locks.withLock('a', async () => (await locks.inspect('a')).holders[0], { ttl });
    const ttls = [500, 500, 500, 9_000, 500];
    expect(await Promise.all(ttls.map(lease))).toMatchObject(ttls.map((expiresIn) => ({ expiresIn })));

    const calls = [
      ...createArray(2, () => locks.withLock('a', ran, { maxHold: 10 })),
      locks.withLock('a', () => sleep(50).then(ran)),
      catchError(locks.withLock('a', () => sleep(50), { maxHold: 10 })),
    ];
    expect(await runUntilSettled(Promise.all(calls))).toEqual(['ran', 'ran', 'ran', expect.any(LockLostError)]);
  });

  it('stay out for the minHold of one of their own, which delays nobody else', async () => {
    const { locks } = await startSimulation({ ttl: 100 });
    const call = () => locks.withLock('a', async () => performance.now(), { minHold: 400 });
    const [first, ...rest] = createArray(3, call);
    const start = await first;
    expect(await runUntilSettled(Promise.all(rest))).toEqual([start + 400, start + 800]);
  });
});

describe('maxWaiters', () => {
  it('rejects the next waiter at once, but not a caller whose key is free', async () => {
    const { locks, otherLocks } = await startSimulation({ maxWaiters: 2 });
    const held = await otherLocks.acquire(['a', 'b']);
    const waiters = createArray(2, () => locks.withLock('a', ran));
    await advanceTime(1);
    for (const key of ['a', 'b']) await expect(locks.withLock(key, ran)).rejects.toThrow(/maxWaiters \(2\)/);
    expect(await locks.withLock('c', ran)).toBe('ran');
    await held.release();
    expect(await Promise.all(waiters)).toEqual(['ran', 'ran']);
    expect(await Promise.all(createArray(3, () => locks.withLock('a', ran)))).toHaveLength(3);
  });
});

describe('a signal', () => {
  it('that has aborted already stops the call before it reaches the store', async () => {
    const { locks, faultyStore } = await startSimulation();
    const options = { signal: AbortSignal.abort('gone'), onBusy: 'skip' } as const;
    await expect(locks.withLock('a', ran, options)).rejects.toBe('gone');
    await expect(locks.tryAcquire(['a', 'b'], options)).rejects.toBe('gone');
    expect(faultyStore.sentOperations).toEqual([]);
    await expect(locks.withLock('a', () => locks.withLock('a', ran, options))).rejects.toBe('gone');
  });

  it('cancels any number of callers through one listener, and leaves nothing behind', async () => {
    const { locks, otherLocks, countMapEntries } = await startSimulation();
    await otherLocks.acquire('b');
    const controller = new AbortController();
    const { signal } = controller;
    const calls = createArray(500, (i) => catchError(locks.withLock(i % 2 ? 'b' : ['a', 'b'], ran, { signal })));
    await advanceTime(10);
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    controller.abort('gone');
    expect(new Set(await Promise.all(calls))).toEqual(new Set(['gone']));
    await advanceTime(0);
    expect([await isHeld(otherLocks, 'a'), (await otherLocks.inspect('b')).waiting, countMapEntries()]).toEqual([
      false,
      0,
      0,
    ]);
  });

  it('has no effect once the lock is held', async () => {
    const { locks } = await startSimulation();
    const controller = new AbortController();
    const lock = await locks.acquire('a', { signal: controller.signal });
    controller.abort();
    expect([lock.signal.aborted, await isHeld(locks, 'a')]).toEqual([false, true]);
  });
});

describe('the wait', () => {
  it('keeps the queue position of its process when the caller in front gives up', async () => {
    const { locks, otherLocks } = await startSimulation();
    const order: string[] = [];
    const calls = [otherLocks.withLock('a', () => sleep(500)), catchError(locks.withLock('a', ran, { wait: 100 }))];
    calls.push(locks.withLock('a', async () => order.push('first')));
    calls.push(otherLocks.withLock('a', async () => order.push('second')));
    await runUntilSettled(Promise.all(calls));
    expect(order).toEqual(['first', 'second']);
  });

  it('survives the loss of every hint', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    faultyStore.getFault = (verb) => (verb === 'hint' ? { fault: 'lose-reply' } : {});
    void otherLocks.withLock('a', () => sleep(10));
    expect(await runUntilSettled(locks.withLock('a', ran, { wait: 300 }))).toBe('ran');
  });

  it('gives the store 500 ms for its first answer, however short it is', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = () => ({ responseDelayMs: 450 });
    expect(await runUntilSettled(locks.withLock('a', ran, { wait: 10 }))).toBe('ran');
    faultyStore.getFault = () => ({ responseDelayMs: 550 });
    expect(await runUntilSettled(locks.withLock('a', ran, { wait: 10 }))).toBeInstanceOf(LockStoreError);
  });

  it('does not blame the store for a stall of the process', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = () => ({ responseDelayMs: 110 });
    const call = locks.withLock('a', ran, { wait: 100 });
    const clock = performance.now.bind(performance);
    jest.spyOn(performance, 'now').mockImplementation(() => clock() + 800);
    expect(await runUntilSettled(call)).toBe('ran');
  });

  it('bounds a call with many keys on a slow store', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    const keys = createArray(500, (i) => `key:${1_000 + i}`);
    faultyStore.getFault = () => ({ responseDelayMs: 50 });
    void otherLocks.withLock(keys[1], () => sleep(200));
    const start = performance.now();
    const entry = await runUntilSettled(locks.withLock(keys, async () => performance.now(), { wait: 1_000 }));
    expect(entry).toBeLessThanOrEqual(start + 1_100);
  });

  it('of 0 makes one attempt, does not join the queue, and keeps none of several keys', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    await otherLocks.acquire('c');
    expect(await locks.tryAcquire('c')).toBeNull();
    expect(faultyStore.sentOperations).toEqual(['acquire']);
    // The holder of 'c' is new, so it might be another single attempt that is about to release.
    const outcome = locks.acquire(['a', 'b', 'c', 'd'], { wait: 0 }).catch((error: unknown) => error);
    expect(await runUntilSettled(outcome)).toBeInstanceOf(LockBusyError);
    expect((await otherLocks.inspect('c')).waiting).toBe(0);
    expect(await otherLocks.tryAcquire(['a', 'b', 'd'])).not.toBeNull();
  });
});
