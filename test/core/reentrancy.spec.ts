import { currentLock, LockBusyError, type LockKeys, LockLostError, LockUsageError } from 'nestjs-locked';
import {
  catchError,
  advanceTime,
  forceReleaseKey,
  createGate,
  isHeld,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
  createArray,
} from './apps.js';

const token = async () => currentLock().fencingToken;

describe('re-entry', () => {
  it('keeps the token and costs no round trip', async () => {
    const { locks, faultyStore } = await startSimulation();
    const tokens = await locks.withLock(['a', 'b'], async (outer) => [
      outer.fencingTokenOf('b'),
      await locks.withLock('b', token),
      await locks.withLock(['b', 'a'], () => locks.withLock('b', token)),
    ]);
    expect(new Set(tokens).size).toBe(1);
    expect(faultyStore.sentOperations).toEqual(['acquire', 'acquire', 'release', 'release']);
  });

  it('takes and frees only the keys that are new', async () => {
    const { locks } = await startSimulation();
    const held = () => Promise.all([isHeld(locks, 'a'), isHeld(locks, 'b')]);
    await locks.withLock('b', async () => {
      expect(await locks.withLock(['a', 'b'], held)).toEqual([true, true]);
      expect(await held()).toEqual([false, true]);
    });
  });

  it('does not cross from one app to another', async () => {
    const { locks, otherLocks } = await startSimulation();
    await expect(locks.withLock('a', () => otherLocks.withLock('a', token, { wait: 0 }))).rejects.toThrow(
      LockBusyError,
    );
    await locks.withLock('a', async (outer) => {
      expect(await otherLocks.withLock('b', () => locks.withLock('a', token))).toBe(outer.fencingToken);
    });
  });

  it('is neither taken nor offered by acquire', async () => {
    const { locks } = await startSimulation();
    expect(await locks.withLock('a', () => locks.tryAcquire('a'))).toBeNull();
    await using handle = await locks.acquire('a');
    await expect(locks.withLock(handle.keys, token, { wait: 0 })).rejects.toThrow(LockBusyError);
    expect(currentLock).toThrow(LockUsageError);
  });

  it('is declined by reentrant: false, which queues behind its own parent', async () => {
    const { locks } = await startSimulation();
    const { first, second } = await locks.withLock('a', async () => ({
      first: await token(),
      second: locks.withLock('a', token, { reentrant: false }),
    }));
    expect(await second).toBeGreaterThan(first);
    const awaited = locks.withLock('a', () => locks.withLock('a', token, { reentrant: false }));
    expect(await runUntilSettled(awaited)).toBeInstanceOf(LockBusyError);
  });

  it('reads inside a write lock, and refuses to write inside a read lock', async () => {
    const { locks } = await startSimulation();
    const shared = { mode: 'shared' } as const;
    await locks.withLock('a', async (outer) =>
      expect(await locks.withLock('a', token, shared)).toBe(outer.fencingToken),
    );
    await expect(locks.withLock('a', () => locks.withLock('a', token), shared)).rejects.toThrow(LockUsageError);
  });

  it('tells every level of a loss, and starts no new one', async () => {
    const { locks, otherLocks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const outer = locks.withLock('a', async ({ signal }) => {
      const inner = locks.withLock('a', () => forceReleaseKey(otherLocks, 'a').then(() => sleep(10)));
      return [await catchError(inner), await catchError(locks.withLock('a', counter.runBody)), signal.reason];
    });
    expect(await runUntilSettled(outer)).toMatchObject({ result: createArray(3, () => expect.any(LockLostError)) });
    expect(counter.maxCount).toBe(0);
  });

  it('shows the innermost section as currentLock, and none once that has ended', async () => {
    const { locks } = await startSimulation();
    const { late } = await locks.withLock('a', async (outer) => {
      await locks.withLock('b', async (inner) => expect(currentLock()).toBe(inner));
      expect(currentLock()).toBe(outer);
      return { late: sleep(10).then(currentLock) };
    });
    expect(await runUntilSettled(late)).toBeInstanceOf(LockUsageError);
  });
});

describe('parallel branches', () => {
  it('exclude each other for all their keys at once, in any order', async () => {
    const { locks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const branches = [['a', 'b'], ['b', 'c'], ['c', 'a'], ['b', 'a']]; // prettier-ignore
    const all = () => Promise.all(branches.map((keys) => locks.withLock(keys, counter.runBody)));
    await runUntilSettled(locks.withLock(['a', 'b', 'c'], all));
    expect(counter).toMatchObject({ runCount: 4, maxCount: 1 });
  });

  it.each([
    ['different keys', ['a', 'b'], {}],
    ['a read lock', ['a', 'a'], { mode: 'shared' } as const],
  ])('run together on %s', async (_, keys, options) => {
    const { locks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const all = () => Promise.all(keys.map((key) => locks.withLock(key, counter.runBody, options)));
    await runUntilSettled(locks.withLock(keys, all, options));
    expect(counter).toMatchObject({ runCount: 2, maxCount: 2 });
  });

  it("are never skipped, and wait as long as the module's wait", async () => {
    const { locks } = await startSimulation({ wait: 250 });
    const branch = () => catchError(locks.withLock('a', () => sleep(100).then(() => 'ran'), { onBusy: 'skip' }));
    const outcomes = await runUntilSettled(locks.withLock('a', () => Promise.all(createArray(4, branch))));
    expect(outcomes).toEqual(['ran', 'ran', 'ran', expect.any(LockBusyError)]);
  });

  it('leave the branch queue when cancelled', async () => {
    const { locks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const controller = new AbortController();
    const branch = (signal?: AbortSignal) => catchError(locks.withLock('a', counter.runBody, { signal }));
    const outer = locks.withLock('a', () => Promise.all([branch(), branch(controller.signal), branch()]));
    await advanceTime(5);
    controller.abort('gone');
    expect(await runUntilSettled(outer)).toEqual([undefined, 'gone', undefined]);
    expect(counter).toMatchObject({ runCount: 2, maxCount: 1 });
  });
});

describe('work that outlives its section', () => {
  /** The section awaits the work, and then gives up on it. */
  const briefly = (work: Promise<unknown>) => Promise.race([work, sleep(5)]);

  it('keeps the lock under renewal until it is out', async () => {
    const { locks, countMapEntries } = await startSimulation({ ttl: 300 });
    const { open, opened } = createGate();
    let inner: number | undefined;
    const outer = locks.withLock('a', async () => {
      await briefly(locks.withLock('a', async () => ((inner = await token()), opened)));
      return token();
    });
    expect(await runUntilSettled(outer)).toBe(inner);
    await advanceTime(1_000);
    expect(await isHeld(locks, 'a')).toBe(true);
    open();
    await advanceTime(0);
    expect([await isHeld(locks, 'a'), countMapEntries()]).toEqual([false, 0]);
  });

  it.each([1, 2])('does not wait for another key of that section, %i levels down', async (depth) => {
    const { locks } = await startSimulation();
    const { open, opened } = createGate();
    const straggler = () => locks.withLock('a', () => sleep(10).then(() => locks.withLock('b', async () => open())));
    const within = (keys: LockKeys, work: () => Promise<unknown>) => locks.withLock(keys, work);
    const start = () => within(['a', 'b'], () => briefly(straggler()));
    await runUntilSettled(depth === 1 ? start() : within(['a', 'b'], start));
    await runUntilSettled(opened);
    await advanceTime(0);
    expect(await isHeld(locks, 'b')).toBe(false);
  });

  it('does not admit work that starts later', async () => {
    const { locks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const { first, late } = await locks.withLock('a', async () => {
      void locks.withLock('a', () => counter.runBody(100));
      const enter = () => locks.withLock('a', () => counter.runBody().then(token));
      return { first: await token(), late: [sleep(10).then(enter), locks.withLock('b', () => sleep(10).then(enter))] };
    });
    for (const later of late) expect(await runUntilSettled(later)).toBeGreaterThan(first);
    expect(counter.maxCount).toBe(1);
  });
});

it("tells the store of a nested call's minHold at once, so that it outlasts a crash", async () => {
  const { locks, otherLocks } = await startSimulation({ ttl: 3_000 });
  const leaseInside = async () => {
    await sleep(5);
    return (await otherLocks.inspect('a')).holders[0].expiresIn;
  };
  const lease = await runUntilSettled(locks.withLock('a', () => locks.withLock('a', leaseInside, { minHold: 60_000 })));
  expect(lease).toBeGreaterThan(59_000);
});
