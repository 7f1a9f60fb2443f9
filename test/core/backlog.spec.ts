// More calls than the store can answer within `storeTimeout`, at the default settings.
import { LockBusyError, type LockOptions, type LockService, LockStoreError } from 'nestjs-locked';
import { catchError, advanceTime, isHeld, runUntilSettled, startSimulation, createArray } from './apps.js';
import type { FaultInjectingStore } from './fault-injecting-store.js';

const KEYS = createArray(4_000, (index) => `key:${index}`);

/** The store works off 100 operations every 100 ms, in order. */
function slowDown(faultyStore: FaultInjectingStore) {
  let doneAt = 0;
  faultyStore.getFault = (verb) => {
    if (verb === 'hint') return {};
    doneAt = Math.max(doneAt, performance.now()) + 1;
    return { requestDelayMs: Math.ceil(doneAt / 100) * 100 - performance.now() };
  };
}

/** Two apps, of which the first has a slow store and the second holds all keys. */
async function simulateBusyKeys() {
  const simulation = await startSimulation();
  await Promise.all(KEYS.map((key) => simulation.otherLocks.acquire(key, { ttl: 600_000 })));
  slowDown(simulation.faultyStore);
  return simulation;
}

const callAll = (locks: LockService, options?: LockOptions) =>
  Promise.all(KEYS.map((key) => catchError(locks.withLock(key, () => 'ran', options))));

const getKinds = (outcomes: unknown) =>
  new Set((outcomes as unknown[]).map((outcome) => (outcome instanceof Error ? outcome.constructor : outcome)));

const count = (faultyStore: FaultInjectingStore, verb: string) =>
  faultyStore.sentOperations.filter((sent) => sent === verb).length;

describe('a store that answers, but has a backlog', () => {
  it.each([0, 1_000, 10_000])('tells every caller of a taken key "busy", with a wait of %d ms', async (wait) => {
    const { locks, logs } = await simulateBusyKeys();
    expect(getKinds(await runUntilSettled(callAll(locks, { wait })))).toEqual(new Set([LockBusyError]));
    expect(logs).toEqual([]);
  });

  it('runs every caller of a free key', async () => {
    const { locks, faultyStore } = await startSimulation();
    slowDown(faultyStore);
    expect(getKinds(await runUntilSettled(callAll(locks)))).toEqual(new Set(['ran']));
  });

  it('keeps held locks and serves new callers while thousands wait', async () => {
    const { locks } = await simulateBusyKeys();
    const held = (await runUntilSettled(locks.acquire('held'))) as Awaited<ReturnType<LockService['acquire']>>;
    const waiting = callAll(locks, { wait: 40_000 });
    await advanceTime(35_000);
    expect(held.signal.aborted).toBe(false);

    const startedAt = performance.now();
    const ranAt = await runUntilSettled(locks.withLock('free', () => performance.now(), { wait: 0 }));
    expect(ranAt).toBeLessThan(startedAt + 2_000);
    await runUntilSettled(waiting);
  });

  it('lets a waiter ask again while new callers never let up', async () => {
    const { locks, otherLocks, faultyStore } = await startSimulation();
    await otherLocks.withLock('hot', () => {}, { minHold: 3_000 });
    slowDown(faultyStore);
    const waiter = catchError(locks.withLock('hot', () => 'ran'));
    let done = false;
    const callers = KEYS.map(async (key) => {
      while (!done) await catchError(locks.withLock(key, () => {}));
    });
    const outcome = await runUntilSettled(waiter);
    done = true;
    await runUntilSettled(Promise.all(callers));
    expect(outcome).toBe('ran');
  });

  it('never sees a request that was cancelled in the backlog', async () => {
    const { locks, otherLocks, faultyStore, countMapEntries } = await startSimulation();
    slowDown(faultyStore);
    const cancel = new AbortController();
    const calls = callAll(locks, { signal: cancel.signal });
    cancel.abort();
    await runUntilSettled(calls);
    await advanceTime(5_000);
    expect([count(faultyStore, 'acquire'), countMapEntries()]).toEqual([1_024, 0]);
    expect(await Promise.all(KEYS.map((key) => isHeld(otherLocks, key)))).not.toContain(true);
  });

  it('fails a single attempt that has had no answer for 5 s', async () => {
    const { locks, faultyStore } = await startSimulation();
    slowDown(faultyStore);
    const ahead = createArray(10_000, (index) => catchError(locks.acquire(`${index}`, { wait: 20_000 })));
    const startedAt = performance.now();
    expect(await runUntilSettled(locks.tryAcquire('last'))).toBeInstanceOf(LockStoreError);
    expect(performance.now() - startedAt).toBe(5_000);
    await runUntilSettled(Promise.all(ahead));
  });
});

describe('a store that does not respond', () => {
  it('fails the whole backlog within storeTimeout, without being sent it, and is used again when it is back', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = () => ({ fault: 'lose-request' });
    const startedAt = performance.now();
    expect(getKinds(await runUntilSettled(callAll(locks)))).toEqual(new Set([LockStoreError]));
    expect(performance.now() - startedAt).toBeLessThan(2_100);
    expect(count(faultyStore, 'acquire')).toBe(1_024);

    faultyStore.getFault = () => ({});
    await advanceTime(2_000);
    expect(getKinds(await runUntilSettled(callAll(locks)))).toEqual(new Set(['ran']));
  });

  it('on one key does not stretch a short wait by answering for others', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = (_verb, claim) =>
      claim?.key === 'silent' ? { fault: 'lose-request' } : { responseDelayMs: 400 };
    const startedAt = performance.now();
    const other = locks.withLock('other', () => {});
    expect(await runUntilSettled(locks.acquire('silent', { wait: 100 }))).toBeInstanceOf(LockStoreError);
    expect(performance.now() - startedAt).toBe(500);
    await runUntilSettled(other);
  });

  it('on some keys holds up no others', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = (_verb, claim) => (claim?.key.startsWith('key:') ? { fault: 'lose-request' } : {});
    const silent = KEYS.map((key) => [catchError(locks.acquire(key)), locks.withLock(`other ${key}`, () => 'ran')]);
    const startedAt = performance.now();
    expect(getKinds(await runUntilSettled(Promise.all(silent.map(([, other]) => other))))).toEqual(new Set(['ran']));
    expect(performance.now()).toBe(startedAt);
    await runUntilSettled(Promise.all(silent.flat()));
  });
});

it('leaves no timer behind when the app closes with a backlog', async () => {
  const { locks, faultyStore, close, manager } = await startSimulation();
  slowDown(faultyStore);
  const calls = callAll(locks);
  await advanceTime(200);
  faultyStore.getFault = () => ({ fault: 'lose-request' });
  await runUntilSettled(close());
  await runUntilSettled(calls);
  expect(manager.runtime.timers['tasks']).toEqual([]);
});
