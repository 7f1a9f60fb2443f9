import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { LockBusyError, Locked, LockLostError, LockStoreError, LockUsageError } from 'nestjs-locked';
import { lastValueFrom, type Observable, of, toArray } from 'rxjs';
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

afterEach(() => jest.restoreAllMocks());

class Prices {
  readonly stale = 'stale';

  @Locked('price:<id>', {
    onBusy(this: Prices, id: string) {
      return `${this.stale} ${id}`;
    },
  })
  async refresh(id: string) {
    return `fresh ${id}`;
  }

  @Locked('price:<_id>', { onBusy: () => of(1, 2) })
  watch(_id: string): Observable<number> {
    return of(3);
  }

  @Locked('price:<_id>', { signal: (_id: string, signal?: AbortSignal) => signal })
  async update(_id: string, _signal?: AbortSignal) {
    return 'ran';
  }
}

describe('a function as onBusy', () => {
  it("gives the call's result at once, from the method's this and arguments", async () => {
    const { locks, otherLocks } = await startSimulation();
    const prices = locks.bind(new Prices());
    await otherLocks.acquire('price:1');
    expect([await prices.refresh('1'), await prices.refresh('2')]).toEqual(['stale 1', 'fresh 2']);
    expect(await lastValueFrom(prices.watch('1').pipe(toArray()))).toEqual([1, 2]);
    await expect(locks.withLock('price:1', ran, { onBusy: () => Promise.reject('own') })).rejects.toBe('own');
  });

  it('comes after the wait if there is one, and never for an outage', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    await otherLocks.acquire('a');
    const start = performance.now();
    const call = () => locks.withLock('a', ran, { onBusy: () => performance.now() - start, wait: 700 });
    expect(await runUntilSettled(call())).toBe(700);
    faultyStore.getFault = () => ({ fault: 'refuse' });
    expect(await runUntilSettled(call())).toBeInstanceOf(LockStoreError);
  });
});

it("cancels a method's wait with the signal that its arguments give", async () => {
  const { locks, otherLocks } = await startSimulation();
  const prices = locks.bind(new Prices());
  const holder = await otherLocks.acquire('price:1');
  const controller = new AbortController();
  const calls = Promise.all([catchError(prices.update('1', controller.signal)), prices.update('1')]);
  await advanceTime(10);
  controller.abort('gone');
  await holder.release();
  expect(await runUntilSettled(calls)).toEqual(['gone', 'ran']);
  await expect(prices.update('1', 'no signal' as never)).rejects.toThrow(LockUsageError);
});

it.each([{ mode: 'shared' } as const, { permits: 3 }])(
  'counts nobody as waiting whose key is free: %j',
  async (share) => {
    const { locks } = await startSimulation({ maxWaiters: 1 });
    expect(await Promise.all(createArray(3, () => locks.withLock('a', ran, share)))).toEqual(
      createArray(3, () => 'ran'),
    );
  },
);

it('logs once a section that keeps others waiting for many leases, but no leader and no lone holder', async () => {
  const { locks, otherLocks, logs } = await startSimulation({ ttl: 300 });
  await Promise.all([locks.acquire('stuck', { name: 'leadership' }), locks.acquire('alone')]);
  for (const app of [locks, otherLocks]) app.leadership('jobs').subscribe();
  void catchError(otherLocks.acquire('stuck', { wait: Infinity }));
  await advanceTime(1_000);
  expect(logs).toEqual([]);
  await advanceTime(10_000);
  expect(logs).toEqual([expect.stringMatching(/"stuck" has been held by "leadership"/)]);
});

describe('a store that says to retry later', () => {
  const deferFor = (ms: number) => {
    const until = performance.now() + ms;
    return (verb: string) => (verb === 'acquire' && performance.now() < until ? { fault: 'defer' as const } : {});
  };

  it('is waited for, however short the wait, and never shows as busy', async () => {
    const { locks, faultyStore, logs } = await startSimulation();
    const counter = new ConcurrencyCounter();
    faultyStore.getFault = deferFor(2_000);
    const calls = createArray(5, () => locks.withLock('a', counter.runBody, { wait: 100 }));
    const lone = locks.withLock('b', ran, { onBusy: 'skip' });
    expect(await runUntilSettled(Promise.all([lone, ...calls]))).toEqual(['ran', ...createArray(5, () => undefined)]);
    expect([counter.runCount, logs]).toEqual([5, []]);
  });

  it.each([0, 100, 8_000])('for too long gives a store error (wait: %i)', async (wait) => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = deferFor(Infinity);
    const start = performance.now();
    const error = await runUntilSettled(locks.withLock('a', ran, { wait }));
    expect(error).toMatchObject({ name: 'LockStoreError', details: expect.stringContaining('It is starting') });
    expect(performance.now() - start).toBe(Math.max(wait, 5_000));
  });
});

it('logs the end of an outage', async () => {
  const { locks, faultyStore } = await startSimulation();
  const log = jest.spyOn(Logger.prototype, 'log');
  faultyStore.getFault = () => ({ fault: 'refuse' });
  await expect(locks.ping()).rejects.toThrow(LockStoreError);
  await advanceTime(3_000);
  faultyStore.getFault = () => ({});
  await Promise.all([locks.ping(), locks.ping()]);
  expect(log.mock.calls).toEqual([['The lock store has recovered, 3000 ms after it failed.']]);
});

describe('a direct grant', () => {
  /** The app has held the key briefly before, and now waits for the otherLocks's release. */
  async function awaitHandOff<T>(
    body: Parameters<Awaited<ReturnType<typeof startSimulation>>['locks']['withLock']>[1],
  ) {
    const app = await startSimulation();
    const { locks, otherLocks, faultyStore } = app;
    faultyStore.grantsDirectly = true;
    void otherLocks.withLock('a', () => sleep(10));
    await runUntilSettled(sleep(1).then(() => locks.withLock('a', ran)));
    const holder = await otherLocks.acquire('a');
    const call = catchError(locks.withLock('a', body) as Promise<T>);
    await advanceTime(10);
    faultyStore.sentOperations.length = 0;
    return { ...app, holder, call };
  }

  it('starts the body before its confirmation is answered, and then lasts its whole ttl', async () => {
    let startedAt = 0;
    const { holder, call, faultyStore } = await awaitHandOff(
      () => ((startedAt = performance.now()), sleep(5_000).then(ran)),
    );
    faultyStore.getFault = (verb) => (verb === 'renew' ? { responseDelayMs: 100 } : {});
    const releasedAt = performance.now();
    await holder.release();
    await new Promise(setImmediate).then(() => new Promise(setImmediate));
    expect([await runUntilSettled(call), startedAt, faultyStore.sentOperations]).toEqual([
      'ran',
      releasedAt,
      ['renew', 'release'],
    ]);
  });

  it('is given up, before anybody else gets in, if its confirmation is lost', async () => {
    let signal!: AbortSignal;
    const { holder, call, faultyStore, otherLocks } = await awaitHandOff((lock) => (({ signal } = lock), sleep(5_000)));
    faultyStore.getFault = (verb) => (verb === 'renew' ? { fault: 'lose-request' } : {});
    await holder.release();
    await new Promise(setImmediate).then(() => new Promise(setImmediate));
    expect(await runUntilSettled(otherLocks.withLock('a', async () => signal.aborted))).toBe(true);
    expect(await runUntilSettled(call)).toBeInstanceOf(LockLostError);
  });
});

describe('slow bodies of one process', () => {
  it('share a grant four at a time, and then let another process in', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const local = Promise.all(createArray(41, () => locks.withLock('a', () => counter.runBody(10))));
    await advanceTime(15);
    expect(await runUntilSettled(otherLocks.withLock('a', async () => counter.runCount))).toBe(5);
    await runUntilSettled(local);
    expect(faultyStore.sentOperations.filter((verb) => verb === 'release')).toHaveLength(11);
  });
});

describe('several keys', () => {
  it('that are free are taken in one round trip', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = () => ({ responseDelayMs: 10 });
    const start = performance.now();
    expect(await runUntilSettled(locks.withLock(['a', 'b', 'c'], async () => performance.now() - start))).toBe(10);
  });

  it('are not kept while the call waits for one that sorts before them', async () => {
    const { locks, otherLocks } = await startSimulation();
    await otherLocks.acquire('b');
    const call = catchError(locks.withLock(['a', 'b', 'c'], ran));
    await advanceTime(10);
    expect([await isHeld(otherLocks, 'a'), await isHeld(otherLocks, 'c')]).toEqual([true, false]);
    expect(await runUntilSettled(call)).toMatchObject({ constructor: LockBusyError, key: 'b' });
  });
});
