// The lease layer alone: no section, scope, manager or decorator.
import { getEventListeners } from 'node:events';
import { jest } from '@jest/globals';
import { type LockOptions, resolveOptions, resolveSettings } from '../../lib/core/contract/options.js';
import { Reporter } from '../../lib/core/contract/reporter.js';
import type { Claim, LockStore } from '../../lib/core/contract/store.js';
import { LeasePool } from '../../lib/core/lease/lease-pool.js';
import { LeaseReference } from '../../lib/core/lease/lease.js';
import { computeWaitDeadline } from '../../lib/core/lease/wait-deadline.js';
import { MemoryLockStore } from '../../lib/stores/memory/memory.store.js';
import { TimerQueue } from '../../lib/util/timer-queue.js';
import { FaultInjectingStore } from './fault-injecting-store.js';

const settings = resolveSettings({});
const ignore = () => {};

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

function createPool(store: LockStore) {
  const reporter = new Reporter({ log: ignore, warn: ignore, error: ignore });
  return new LeasePool(store, { settings, timers: new TimerQueue(), reporter });
}

function acquire(pool: LeasePool, options: LockOptions = {}) {
  const references: LeaseReference[] = [];
  const requester = {
    options: resolveOptions(options, settings),
    startTime: performance.now(),
    waitSignal: options.signal,
    addReference: (reference: LeaseReference) => void references.push(reference),
    onLeaseLost: jest.fn(),
  };
  return { requester, references, result: pool.acquire('key', requester, performance.now()) };
}

const release = (reference: LeaseReference) => new Promise((resolve) => reference.release(performance.now(), resolve));

describe('a lease', () => {
  it('is released with its last reference, and its claim is then disposed of', async () => {
    const faultyStore = new FaultInjectingStore(new MemoryLockStore());
    const { result, references, requester } = acquire(createPool(faultyStore));
    await result;
    const second = new LeaseReference(references[0].lease, requester, references[0]);

    await release(references[0]);
    expect([faultyStore.sentOperations, faultyStore.openClaims.size]).toEqual([['acquire'], 1]);
    await release(second);
    expect([faultyStore.sentOperations, faultyStore.openClaims.size, jest.getTimerCount()]).toEqual([
      ['acquire', 'release'],
      0,
      0,
    ]);
  });

  it('notifies its holder before it can expire, and disposes of its claim although it is never released', async () => {
    const faultyStore = new FaultInjectingStore(new MemoryLockStore());
    const { result, requester } = acquire(createPool(faultyStore), { ttl: 1_000 });
    await result;
    faultyStore.getFault = () => ({ fault: 'refuse' });

    await jest.advanceTimersByTimeAsync(999);
    expect(requester.onLeaseLost).toHaveBeenCalledTimes(1);
    await jest.advanceTimersByTimeAsync(1_000);
    expect([faultyStore.openClaims.size, jest.getTimerCount()]).toEqual([0, 0]);
  });
});

describe('a request whose outcome is unknown', () => {
  async function holdLease(options?: LockOptions) {
    const faultyStore = new FaultInjectingStore(new MemoryLockStore());
    const { result, references } = acquire(createPool(faultyStore), options);
    await result;
    return {
      faultyStore,
      reference: references[0],
      claim: [...faultyStore.openClaims][0] as Claim & { outcomeUnknownUntil: number },
    };
  }

  it('makes the core release again after that request can no longer arrive', async () => {
    const { faultyStore, reference, claim } = await holdLease();
    claim.outcomeUnknownUntil = performance.now() + 2_000;
    await release(reference);

    await jest.advanceTimersByTimeAsync(2_000);
    expect([faultyStore.sentOperations, faultyStore.openClaims.size]).toEqual([['acquire', 'release'], 1]);
    await jest.advanceTimersByTimeAsync(2);
    expect([faultyStore.sentOperations, faultyStore.openClaims.size]).toEqual([['acquire', 'release', 'release'], 0]);
  });

  it.each([true, false])('makes a release that finds no lease count as %s, if it was resent: %#', async (isResent) => {
    const { reference, claim } = await holdLease();
    claim.release = async () => {
      if (isResent) claim.outcomeUnknownUntil = performance.now() + 2_000;
      return false;
    };
    expect(await release(reference)).toBe(isResent);
  });
});

describe('a wait', () => {
  const state = { startTime: 0, enqueueTime: 10, retryLaterEndTime: -Infinity, firstResponseAwaitedSince: undefined };

  it.each([
    ['after its wait', { waitMs: 100 }, 100],
    ['never, with an infinite wait', { waitMs: Infinity }, Infinity],
    ['500 ms after the first request', { waitMs: 100, firstResponseAwaitedSince: 10 }, 510],
    ['one wait after a "retry later" period', { waitMs: 100, retryLaterEndTime: 1_200 }, 1_300],
    ['5 s after it joined the queue, at the latest', { waitMs: 100, retryLaterEndTime: Infinity }, 5_010],
    ['after a wait that is longer than any extension', { waitMs: 9_000, retryLaterEndTime: Infinity }, 9_000],
  ])('ends %s', (_, overrides, expected) => {
    expect(computeWaitDeadline({ ...state, ...overrides })).toBe(expected);
  });

  it('that is extended ends as soon as the store responds, without polling', async () => {
    const store = new MemoryLockStore();
    await acquire(createPool(store)).result;
    const faultyStore = new FaultInjectingStore(store);
    faultyStore.getFault = () => ({ responseDelayMs: 303 });
    const startTime = performance.now();
    const elapsedMs = acquire(createPool(faultyStore), { wait: 50 }).result.then(() => performance.now() - startTime);

    await jest.advanceTimersByTimeAsync(1_000);
    expect(await elapsedMs).toBe(304);
  });

  it('leaves no listener on its signal', async () => {
    const signal = AbortSignal.any([new AbortController().signal]);
    const pool = createPool(new MemoryLockStore());
    const [first, second] = [acquire(pool, { signal }), acquire(pool, { signal })];
    await first.result;
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await Promise.all([release(first.references[0]), second.result]);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });
});
