import { jest } from '@jest/globals';
import { LockLostError, LockStoreError } from 'nestjs-locked';
import {
  waitUntilAborted,
  catchError,
  advanceTime,
  createGate,
  isHeld,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
} from './apps.js';

const ran = async () => 'ran';

describe('shutdown', () => {
  it('serves the callers that wait, and rejects new ones, even those that skip', async () => {
    const { locks, otherLocks, close } = await startSimulation({ shutdownGrace: 10_000 });
    void otherLocks.withLock('b', () => sleep(1_000));
    await advanceTime(1);
    const waiters = [locks.withLock('b', ran), locks.withLock(['a', 'b'], ran)];
    const closed = close();
    await advanceTime(10);
    await expect(locks.withLock('c', ran, { onBusy: 'skip' })).rejects.toThrow(LockStoreError);
    await expect(locks.tryAcquire('c')).rejects.toThrow(LockStoreError);
    await runUntilSettled(closed);
    expect([await Promise.all(waiters), await isHeld(otherLocks, 'a')]).toEqual([['ran', 'ran'], false]);
  });

  it('rejects a call in a scope that opens after the drain, and admits one in a scope from before', async () => {
    const { locks, otherLocks, close } = await startSimulation({ shutdownGrace: 10_000 });
    const running = locks.withLock('a', () => sleep(200));
    const earlyScope = locks.scope(() => sleep(100).then(() => locks.withLock('b', ran)));
    await advanceTime(1);
    const closed = close();
    await advanceTime(10);
    await expect(locks.scope(() => locks.withLock('c', ran))).rejects.toThrow(LockStoreError);
    expect(await runUntilSettled(Promise.all([earlyScope, running, closed]))).toEqual(['ran', undefined, undefined]);
    expect(await isHeld(otherLocks, 'b')).toBe(false);
  });

  it('grants locks after it has begun, and gives up only the work from before', async () => {
    const { locks, manager } = await startSimulation({ shutdownGrace: 1_000 });
    const stuck = catchError(locks.withLock('a', ({ signal }) => waitUntilAborted(signal)));
    await advanceTime(1);
    manager.beginShutdown();
    await advanceTime(1);
    expect(await runUntilSettled(locks.withLock('b', () => sleep(2_000).then(ran)))).toBe('ran');
    expect(await stuck).toBeInstanceOf(LockLostError);
  });

  it('sees a release through that the store refuses for a while', async () => {
    const { locks, otherLocks, faultyStore, close } = await startSimulation({ shutdownGrace: 10_000 });
    const lock = await locks.acquire('a');
    faultyStore.getFault = () => (performance.now() < backAt ? { fault: 'refuse' } : {});
    const backAt = performance.now() + 500;
    await lock.release();
    await runUntilSettled(close());
    expect([await isHeld(otherLocks, 'a'), jest.getTimerCount()]).toEqual([false, 0]);
  });

  it('lets a section finish under renewal, and take nested locks', async () => {
    const { locks, otherLocks, faultyStore, close } = await startSimulation({ ttl: 300, shutdownGrace: 10_000 });
    void otherLocks.withLock('busy', () => sleep(1_500));
    const section = locks.withLock('a', async () => {
      await sleep(1_000);
      await (await locks.acquire('handle')).release();
      return locks.withLock(['a', 'busy', 'free'], ran);
    });
    await advanceTime(1);
    await runUntilSettled(close());
    expect([await section, await isHeld(otherLocks, 'a'), faultyStore.abandoned]).toEqual(['ran', false, false]);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('waits for an unreleased handle', async () => {
    const { locks, otherLocks, close } = await startSimulation({ shutdownGrace: 10_000 });
    const handle = await locks.acquire('a');
    const closed = close().then(() => 'closed');
    expect(await runUntilSettled(Promise.race([closed, sleep(9_000)]))).toBeUndefined();
    await handle.release();
    await closed;
    expect(await isHeld(otherLocks, 'a')).toBe(false);
  });

  it('does not wait for minHold, which outlasts the app and the ttl', async () => {
    const { locks, otherLocks, close } = await startSimulation({ ttl: 100 });
    await locks.withLock('a', ran, { minHold: 5_000 });
    await close();
    expect(jest.getTimerCount()).toBe(0);
    expect((await otherLocks.inspect('a')).holders).toMatchObject([{ expiresIn: 5_000 }]);
  });

  it('is bounded when the store does not respond', async () => {
    const { locks, faultyStore, close } = await startSimulation({ shutdownGrace: 2_000, storeTimeout: 500 });
    const section = locks.withLock('a', () => sleep(100).then(ran));
    await advanceTime(1);
    faultyStore.getFault = () => ({ fault: 'lose-request' });
    const closed = close();
    await advanceTime(1);
    await advanceTime(2_000);
    await closed;
    expect([await section, jest.getTimerCount()]).toEqual(['ran', 0]);
  });
});

describe('past shutdownGrace', () => {
  it('the callers that still wait are rejected, and taken out of the queue', async () => {
    const { locks, otherLocks, close } = await startSimulation({ shutdownGrace: 100 });
    await otherLocks.acquire('b');
    const waiters = [locks.withLock('b', ran, { wait: Infinity }), locks.withLock(['a', 'b'], ran)].map(catchError);
    await advanceTime(10);
    await runUntilSettled(close());
    for (const waiter of waiters) expect(await waiter).toBeInstanceOf(LockStoreError);
    expect([await isHeld(otherLocks, 'a'), (await otherLocks.inspect('b')).waiting]).toEqual([false, 0]);
  });

  it('the signals abort and the leases are left to expire', async () => {
    const { locks, otherLocks, faultyStore, close } = await startSimulation({ ttl: 1_000, shutdownGrace: 100 });
    const section = catchError(locks.withLock('a', ({ signal }) => waitUntilAborted(signal)));
    await advanceTime(1);
    await runUntilSettled(close());
    expect(await section).toBeInstanceOf(LockLostError);
    expect([await isHeld(otherLocks, 'a'), faultyStore.abandoned]).toEqual([true, true]);
    await advanceTime(1_000);
    expect(await isHeld(otherLocks, 'a')).toBe(false);
  });

  it('no timer keeps the process alive: not maxHold, a wait for a branch mutex, or an unanswered renewal', async () => {
    const { locks, faultyStore, close } = await startSimulation({ ttl: 600, shutdownGrace: 300, maxHold: 3_600_000 });
    const stuck = () => locks.withLock('a', () => createGate().opened);
    let second: unknown;
    void locks.withLock('a', () => Promise.all([stuck(), stuck().catch((error) => (second = error))]));
    await advanceTime(1);
    faultyStore.getFault = () => ({ fault: 'lose-reply' });
    await runUntilSettled(close());
    expect(jest.getTimerCount()).toBe(0);
    expect(second).toBeInstanceOf(LockLostError);
  });

  it('a grant that was on its way starts no body', async () => {
    const { locks, faultyStore, close } = await startSimulation({ shutdownGrace: 10 });
    faultyStore.getFault = () => ({ responseDelayMs: 100 });
    const counter = new ConcurrencyCounter();
    const attempt = catchError(locks.withLock('a', counter.runBody, { wait: 0 }));
    await runUntilSettled(close());
    await advanceTime(1_000);
    expect(counter.maxCount).toBe(0);
    expect(await attempt).toBeInstanceOf(LockStoreError);
  });
});
