import { jest } from '@jest/globals';
import { currentLock, LockBusyError, LockLostError, LockUsageError } from 'nestjs-locked';
import { EMPTY } from 'rxjs';
import { HeldLock } from '../../lib/core/context/held-lock.js';
import { runTransactionInScope } from '../../lib/core/context/transaction-scope.js';
import {
  catchError,
  advanceTime,
  recordEventTypes,
  forceReleaseKey,
  isHeld,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
  createArray,
} from './apps.js';

const token = async () => currentLock().fencingToken;

describe('a scope', () => {
  it('checks each lock a bounded number of times, however often assertHeld is called, and still detects a loss', async () => {
    const { locks, otherLocks } = await startSimulation();
    const checkValidity = jest.spyOn(HeldLock.prototype, 'checkValidity');
    const work = locks.scope(async (scope) => {
      for (let index = 0; index < 500; index++) {
        await locks.withLock(`key:${index}`, token);
        scope.assertHeld();
      }
      expect(checkValidity.mock.calls.length).toBeLessThan(5 * 500);
      checkValidity.mockRestore();
      await forceReleaseKey(otherLocks, 'key:7');
      await sleep(5);
      expect(() => scope.assertHeld()).toThrow(LockLostError);
    });
    expect(await runUntilSettled(work)).toBeInstanceOf(LockLostError);
  });

  it('keeps the locks of ended calls and released handles under renewal, until it settles', async () => {
    const { locks, otherLocks, countMapEntries } = await startSimulation({ ttl: 300 });
    const events = recordEventTypes(locks);
    const held = () => Promise.all(['a', 'b', 'c'].map((key) => isHeld(otherLocks, key)));
    const scope = locks.scope(async () => {
      await locks.withLock('a', token);
      await (await locks.acquire('b')).release();
      await catchError(locks.withLock('c', () => Promise.reject(new Error('own'))));
      await sleep(1_000);
      throw [await held(), [...events]];
    });
    expect(await runUntilSettled(scope)).toEqual([createArray(3, () => true), createArray(3, () => 'acquired')]);
    expect([await held(), events.length, countMapEntries()]).toEqual([createArray(3, () => false), 6, 0]);
  });

  it('lets each later call re-enter, with no round trip', async () => {
    const { locks, faultyStore } = await startSimulation();
    const tokens = await locks.scope(async () => [
      await locks.withLock('a', token),
      await locks.withLock('a', token, { reentrant: false }),
      await locks.withLock('a', () => locks.withLock('a', token)),
      (await locks.acquire('a').then((lock) => lock.release().then(() => lock))).fencingToken,
    ]);
    expect([new Set(tokens).size, faultyStore.sentOperations]).toEqual([1, ['acquire', 'release']]);
  });

  it('runs its parallel calls on one key sequentially, beside other scopes', async () => {
    const { locks } = await startSimulation();
    const counter = new ConcurrencyCounter();
    const visit = () => locks.withLock('a', () => counter.runBody().then(token));
    const tokens = await runUntilSettled(
      Promise.all(createArray(3, () => locks.scope(() => Promise.all(createArray(4, visit))))),
    );
    expect((tokens as number[][]).map((own) => new Set(own).size)).toEqual([1, 1, 1]);
    expect(counter).toMatchObject({ runCount: 12, maxCount: 1 });
  });

  it('keeps out a call that it does not await', async () => {
    const { locks } = await startSimulation();
    const outcome = locks.scope(async () => {
      const first = await locks.withLock('a', token);
      const detached = locks.withLock('a', token);
      await sleep(100);
      return { first, detached };
    });
    const { first, detached } = (await runUntilSettled(outcome)) as Awaited<typeof outcome>;
    expect(await runUntilSettled(detached)).toBeGreaterThan(first);
  });

  it('keeps the branch mutex of a section around it, so that parallel transactions see each other commit', async () => {
    const { locks } = await startSimulation();
    let committed = 0;
    const transaction = () =>
      locks.scope(async () => {
        const [read] = await Promise.all(
          createArray(2, () => locks.withLock('a', () => sleep(5).then(() => committed))),
        );
        await sleep(10);
        committed = read + 1;
      });
    expect(await runUntilSettled(locks.withLock('a', () => Promise.all(createArray(3, transaction))))).toHaveLength(3);
    expect(committed).toBe(3);
  });

  it('lets lock.reenter enter a key whose branch mutex it owns', async () => {
    const { locks } = await startSimulation();
    await using lock = await locks.acquire('a');
    const add = () => lock.reenter(() => locks.withLock('a', token));
    const tokens = await runUntilSettled(
      locks.scope(async () => [...(await Promise.all([add(), add()])), await add()]),
    );
    expect(tokens).toEqual(createArray(3, () => lock.fencingToken));
  });

  it('does not hold the section around it to the maxHold of a nested call that has ended', async () => {
    const { locks } = await startSimulation();
    const work = () => locks.withLock('a', token, { maxHold: 30 }).then(() => sleep(100));
    expect(await runUntilSettled(locks.withLock('a', () => locks.scope(work)))).toBeUndefined();
  });

  it('refuses an Observable, and a transfer, which would both get ahead of its end', async () => {
    const { locks } = await startSimulation();
    await expect(locks.scope(() => EMPTY)).rejects.toThrow(/lastValueFrom/);
    const transfer = () => currentLock().transfer({ within: 1_000 });
    await expect(locks.scope(() => locks.withLock('a', transfer))).rejects.toThrow(/Transfer after it/);
    await expect(locks.withLock('a', () => locks.scope(transfer))).rejects.toThrow(/Transfer after it/);
  });

  it('inside another leaves its locks to that one', async () => {
    const { locks } = await startSimulation();
    await locks.scope(async () => {
      const first = await locks.scope(() => locks.withLock('a', token));
      expect([await isHeld(locks, 'a'), await locks.scope(() => locks.withLock('a', token))]).toEqual([true, first]);
    });
    expect(await isHeld(locks, 'a')).toBe(false);
  });

  it('leaves a call that outlasts it to release its own lock', async () => {
    const { locks } = await startSimulation();
    await runUntilSettled(locks.scope(async () => [void locks.withLock('a', () => sleep(100)), await sleep(10)]));
    expect(await isHeld(locks, 'a')).toBe(true);
    await advanceTime(100);
    expect(await isHeld(locks, 'a')).toBe(false);
  });

  it('fails its assertion, and then itself, when a lock that it keeps is lost', async () => {
    const { locks, otherLocks } = await startSimulation();
    const scope = locks.scope(async ({ assertHeld }) => {
      await locks.withLock('a', token);
      assertHeld();
      await forceReleaseKey(otherLocks, 'a').then(() => sleep(5));
      expect(assertHeld).toThrow(LockLostError);
      return 'result';
    });
    expect(await runUntilSettled(scope)).toMatchObject({ name: 'LockLostError', result: 'result' });
  });

  it('does not run a job twice within its minHold, nor write after a read', async () => {
    const { locks } = await startSimulation();
    await locks.scope(async () => {
      const job = () => locks.withLock('job', async () => 'ran', { onBusy: 'skip', minHold: 1_000 });
      expect([await job(), await job()]).toEqual(['ran', undefined]);
      await locks.withLock('a', token, { mode: 'shared' });
      await expect(locks.withLock('a', token)).rejects.toThrow(LockUsageError);
    });
  });
});

describe("a library's transaction", () => {
  /** Hides that it awaits the callback, and tries it again on "retry". */
  function transaction<T>(callback: () => Promise<T>, log: string[] = []) {
    const run = (guarded: () => Promise<T>) =>
      new Promise<T>((resolve, reject) => {
        const attempt = () =>
          guarded().then(
            (result) => (log.push('commit'), resolve(result)),
            (error) => (log.push('rollback'), error === 'retry' ? setTimeout(attempt, 1) : reject(error)),
          );
        setTimeout(attempt, 1);
      });
    return runTransactionInScope((guard) => run(guard(callback)));
  }

  it('re-enters the section around it', async () => {
    const { locks } = await startSimulation();
    const inner = () => transaction(() => locks.withLock('a', token, { wait: 0 }));
    expect(await runUntilSettled(locks.withLock('a', async () => (await inner()) === (await token())))).toBe(true);
  });

  it.each(['inside', 'outside'])('rolls back if a lock %s it was lost', async (where) => {
    const { locks, otherLocks } = await startSimulation();
    const log: string[] = [];
    const lose = () => forceReleaseKey(otherLocks, 'a').then(() => sleep(5));
    const call =
      where === 'inside'
        ? transaction(() => locks.withLock('a', lose), log)
        : locks.withLock('a', () => transaction(lose, log));
    expect([await runUntilSettled(call), log]).toEqual([expect.any(LockLostError), ['rollback']]);
  });

  it('lets a hook that the library awaits after its commit re-enter', async () => {
    const { locks } = await startSimulation();
    const take = () => locks.withLock('a', token);
    const tokens = await runUntilSettled(runTransactionInScope(async (guard) => [await guard(take)(), await take()]));
    expect(new Set(tokens as number[]).size).toBe(1);
  });

  it("by context lets any later call re-enter, but not one that the holder's body left behind", async () => {
    const { locks } = await startSimulation();
    const detached: Promise<number>[] = [];
    const detach = () => void detached.push(locks.withLock('a', token));
    const work = async () => {
      const first = await locks.withLock('a', () => (detach(), token()));
      detach();
      return sleep(100).then(() => first);
    };
    const first = await runUntilSettled(
      runTransactionInScope((guard, scope) => ((scope.allowsContextReentry = true), guard(work)())),
    );
    const tokens = (await runUntilSettled(Promise.all(detached))) as number[];
    expect(tokens.map((own) => own === first)).toEqual([false, true]);
  });

  it('starts a retry without the locks of the last attempt', async () => {
    const { locks } = await startSimulation();
    let attempts = 0;
    const attempt = async () => {
      if (attempts++ > 0) return isHeld(locks, 'a');
      await locks.withLock('a', token);
      throw 'retry';
    };
    expect(await runUntilSettled(transaction(attempt))).toBe(false);
  });
});

describe('a deadlock', () => {
  it.each(['sections', 'scopes'])('of three %s fails one call at once, with the cycle', async (kind) => {
    const { locks } = await startSimulation();
    const take = (key: string, work: () => unknown = token) => locks.withLock(key, work, { name: `take ${key}` });
    const nest = ([first, second]: string) =>
      catchError(
        kind === 'sections'
          ? take(first, () => sleep(10).then(() => take(second)))
          : locks.scope(async () => [await take(first), await sleep(10), await take(second)]),
      );
    const start = performance.now();
    const outcomes = (await runUntilSettled(Promise.all(['ab', 'bc', 'ca'].map(nest)))) as unknown[];
    const errors = outcomes.filter((outcome) => outcome instanceof Error);
    expect(errors).toEqual([expect.any(LockBusyError)]);
    const { message, details } = errors[0] as LockBusyError;
    expect(message).toBe('The lock is busy in a deadlock.');
    for (const key of 'abc') expect(details).toContain(`waits for "${key}", which withLock "take ${key}" holds`);
    expect(performance.now() - start).toBeLessThan(20);
  });

  it('of scopes that hold handles fails one call at once', async () => {
    const { locks } = await startSimulation();
    const nest = ([first, second]: string) =>
      locks.scope(async () => {
        const handle = await locks.acquire(first);
        await sleep(10);
        return await locks.withLock(second, token).finally(() => handle.release());
      });
    const outcomes = (await runUntilSettled(Promise.all(['ab', 'ba'].map(nest).map(catchError)))) as unknown[];
    expect(outcomes.filter((outcome) => outcome instanceof Error)).toMatchObject([
      { message: 'The lock is busy in a deadlock.' },
    ]);
  });

  it.each([1, 20, 100])('is not seen %d ms after a holder has given up a long wait', async (after) => {
    const { locks } = await startSimulation();
    const givingUp = () => Promise.race([locks.withLock('b', token), sleep(3_000)]).then(() => sleep(400));
    const second = locks.withLock('b', () => sleep(3_000 + after).then(() => locks.withLock('a', async () => 'ran')));
    expect(await runUntilSettled(Promise.all([second, locks.withLock('a', givingUp)]))).toEqual(['ran', undefined]);
  });

  it('with a call of several keys fails the nested call', async () => {
    const { locks } = await startSimulation();
    const nested = catchError(locks.withLock('b', () => sleep(10).then(() => locks.withLock('a', token))));
    const both = sleep(1).then(() => locks.withLock(['a', 'b'], async () => 'ran'));
    expect(await runUntilSettled(Promise.all([nested, both]))).toEqual([expect.any(LockBusyError), 'ran']);
  });

  it('is seen through a branch mutex, and through a reader behind a writer', async () => {
    const { locks } = await startSimulation();
    const nest = (outer: string, inner: string, first = {}, second = {}) =>
      catchError(locks.withLock(outer, () => sleep(10).then(() => locks.withLock(inner, token, second)), first));
    const shared = { mode: 'shared' };
    const writer = () => sleep(5).then(() => locks.withLock('a', token));
    for (const calls of [
      () => locks.withLock('a', () => Promise.all([nest('a', 'b'), nest('b', 'a')])),
      () => Promise.all([nest('a', 'b', shared), nest('b', 'a', {}, shared), writer()]),
    ]) {
      const errors = ((await runUntilSettled(calls())) as unknown[]).filter((outcome) => outcome instanceof Error);
      expect(errors).toMatchObject([{ message: 'The lock is busy in a deadlock.' }]);
    }
  });

  it('is not seen once one holder has stopped waiting', async () => {
    const { locks } = await startSimulation();
    const briefly = () => Promise.race([locks.withLock('b', token), sleep(30)]);
    const second = locks.withLock('b', () => sleep(100).then(() => locks.withLock('a', async () => 'ran')));
    const first = locks.withLock('a', () => briefly().then(() => sleep(300)));
    expect(await runUntilSettled(Promise.all([first, second]))).toEqual([undefined, 'ran']);
  });

  it('is not seen where one holder does not await its call', async () => {
    const { locks } = await startSimulation();
    let detached!: Promise<unknown>;
    const first = locks.withLock('a', () =>
      sleep(10).then(() => ((detached = locks.withLock('b', token)), sleep(100))),
    );
    const second = locks.withLock('b', () => sleep(10).then(() => locks.withLock('a', async () => 'ran')));
    expect(await runUntilSettled(Promise.all([first, second]))).toEqual([undefined, 'ran']);
    expect(await runUntilSettled(detached)).toEqual(expect.any(Number));
  });

  it('across apps ends with the wait, and says what the caller held', async () => {
    const { locks, otherLocks } = await startSimulation();
    void catchError(
      otherLocks.withLock('b', () => sleep(20).then(() => otherLocks.withLock('a', token)), { name: 'refund' }),
    );
    const error = await runUntilSettled(locks.withLock('a', () => sleep(10).then(() => locks.withLock('b', token))));
    expect(error).toMatchObject({
      key: 'b',
      holder: { name: 'refund' },
      details: expect.stringContaining('The caller held "a"'),
    });
  });
});
