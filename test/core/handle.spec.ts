import { inspect } from 'node:util';
import { jest } from '@jest/globals';
import { LockLostError, LockUsageError } from 'nestjs-locked';
import { catchError, forceReleaseKey, isHeld, runUntilSettled, startSimulation, sleep } from './apps.js';

describe('a handle', () => {
  it('shows its keys sorted and once, with a token for each', async () => {
    const { locks } = await startSimulation();
    const lock = await locks.acquire(['b', 'a', 'b']);
    expect(lock.keys).toEqual(['a', 'b']);
    expect(lock.fencingToken).toBe(lock.fencingTokenOf('a'));
    expect(Number.isSafeInteger(lock.fencingTokenOf('b'))).toBe(true);
    expect(() => lock.fencingTokenOf('c')).toThrow(LockUsageError);
    expect(inspect(lock, { depth: null })).toBe("Handle { keys: [ 'a', 'b' ] }");
  });

  it("is released once, and then neither holds nor touches the next holder's lock", async () => {
    const { locks, faultyStore } = await startSimulation();
    const lock = await locks.acquire('a');
    const { fencingToken } = lock;
    const next = locks.acquire('a');
    await Promise.all([lock.release(), lock.release()]);
    (await next).assertHeld();
    await lock.release();
    expect(faultyStore.sentOperations.filter((verb) => verb === 'release')).toHaveLength(1);
    expect([lock.fencingToken, await isHeld(locks, 'a')]).toEqual([fencingToken, true]);
    expect(() => lock.assertHeld()).toThrow(LockLostError);
  });

  it('is released at the end of an await using block that throws', async () => {
    const { locks } = await startSimulation();
    const block = async () => {
      await using lock = await locks.acquire('a');
      throw new Error(`failed under ${lock.keys}`);
    };
    await expect(block()).rejects.toThrow('failed under a');
    expect(await isHeld(locks, 'a')).toBe(false);
  });

  it('knows of a deadline that passed while no timer could fire', async () => {
    const { locks } = await startSimulation({ ttl: 1_000 });
    const [first, second] = [await locks.acquire('a'), await locks.acquire('b')];
    const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 950);
    expect(() => first.assertHeld()).toThrow(LockLostError);
    expect(second.signal.aborted).toBe(true);
    clock.mockRestore();
  });

  it('is lost with any of its keys, and its release frees the rest without rejecting', async () => {
    const { locks, otherLocks } = await startSimulation();
    const lock = await locks.acquire(['a', 'b']);
    await forceReleaseKey(otherLocks, 'b');
    await runUntilSettled(sleep(2));
    expect([lock.signal.reason, await isHeld(locks, 'a')]).toEqual([expect.any(LockLostError), true]);
    await lock.release();
    expect(await isHeld(locks, 'a')).toBe(false);
  });
});

describe('the outcome of a section', () => {
  it('is a loss that only the release finds, unless the body threw', async () => {
    const { locks, otherLocks } = await startSimulation();
    const lost = await catchError(locks.withLock('a', () => forceReleaseKey(otherLocks, 'a').then(() => 'result')));
    expect(lost).toBeInstanceOf(LockLostError);
    expect(lost).toMatchObject({ result: 'result' });
    await expect(
      locks.withLock('a', () => forceReleaseKey(otherLocks, 'a').then(() => Promise.reject('own'))),
    ).rejects.toBe('own');
  });

  it('is a success when the release fails, which is then tried again', async () => {
    const { locks, faultyStore } = await startSimulation();
    faultyStore.getFault = (verb) => (verb === 'release' ? { fault: 'refuse' } : {});
    expect(await locks.withLock('a', async () => 'ran')).toBe('ran');
    faultyStore.getFault = () => ({});
    await runUntilSettled(sleep(200));
    expect(await isHeld(locks, 'a')).toBe(false);
  });
});
