// The contract has the cases that depend on the store.
import { LockLostError, LockStoreError, LockUsageError } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import { catchError, advanceTime, recordEventTypes, isHeld, runUntilSettled, startSimulation, sleep } from './apps.js';

const WITHIN = { within: 60_000 };

it('ends the section that gives its lock away as a success, with no loss in the log', async () => {
  const { locks, otherLocks, logs } = await startSimulation({ ttl: 300 });
  const events = recordEventTypes(locks);
  const ticket = await runUntilSettled(
    locks.withLock('a', (lock) => lock.transfer(WITHIN).finally(() => sleep(1_000))),
  );
  expect([events, logs]).toEqual([['acquired', 'released'], []]);
  expect((await otherLocks.resume(ticket as string)).keys).toEqual(['a']);
});

it('shuts down only after a resume that is under way, and refuses a later one without spending its ticket', async () => {
  const { locks, otherLocks, faultyStore, close } = await startSimulation({ shutdownGrace: 5_000 });
  const [first, second] = await Promise.all(
    ['a', 'b'].map(async (key) => (await otherLocks.acquire(key)).transfer(WITHIN)),
  );
  faultyStore.getFault = () => ({ responseDelayMs: 100 });
  const finished = locks.resume(first).then((lock) => lock.release());
  const closed = close();
  await advanceTime(50);
  expect(await runUntilSettled(locks.resume(second))).toBeInstanceOf(LockStoreError);
  expect(await runUntilSettled(Promise.all([finished, closed]))).toEqual([undefined, undefined]);
  expect(await isHeld(otherLocks, 'a')).toBe(false);
  expect((await otherLocks.resume(second)).keys).toEqual(['b']);
});

it('refuses a malformed ticket, and resumes nothing with a forged one', async () => {
  const { locks } = await startSimulation();
  const ticket = await (await locks.acquire('a')).transfer(WITHIN);
  const [{ owner }] = (await locks.inspect('a')).holders;
  const malformed = ['', 'lock1.', owner, ticket.slice(0, -4), `${ticket} `, `x${ticket.slice(1)}`, undefined, 7, {}];
  for (const text of malformed) await expect(locks.resume(text as string)).rejects.toThrow(LockUsageError);

  const content = JSON.parse(Buffer.from(ticket.slice(6), 'base64url').toString());
  const forged = `lock1.${Buffer.from(JSON.stringify({ ...content, secret: owner })).toString('base64url')}`;
  await expect(locks.resume(forged)).rejects.toThrow(LockLostError);
  expect((await locks.resume(ticket)).keys).toEqual(['a']);
});

it('refuses a transfer without a time, or of a lock that another call relies on, and keeps the lock', async () => {
  const { locks } = await startSimulation();
  await locks.withLock('a', async (outer) => {
    for (const options of [undefined, {}, { within: 0 }, { within: '5' }]) {
      await expect(outer.transfer(options as never)).rejects.toThrow(/within/);
    }
    await locks.withLock('a', async (inner) => {
      for (const lock of [inner, outer]) await expect(lock.transfer(WITHIN)).rejects.toThrow(/re-entered/);
    });
    outer.assertHeld();
  });
});

it('carries a minHold over', async () => {
  const { locks, otherLocks } = await startSimulation();
  const ticket = await (await locks.acquire('a', { minHold: 5_000 })).transfer({ within: 100 });
  await advanceTime(1_000);
  await (await otherLocks.resume(ticket)).release();
  expect((await otherLocks.inspect('a')).holders).toMatchObject([{ expiresIn: 4_000 }]);
});

it.each(['refuse', 'fail-reply'] as const)('leaves no key taken when a transfer meets "%s"', async (fault) => {
  const { locks, otherLocks, faultyStore } = await startSimulation();
  const lock = await locks.acquire('a');
  faultyStore.getFault = (verb) => (verb === 'reassign' ? { fault } : {});
  await expect(lock.transfer(WITHIN)).rejects.toThrow(LockStoreError);
  await advanceTime(0);
  expect([lock.signal.aborted, await isHeld(otherLocks, 'a')]).toEqual([true, false]);
});

it('can resume again after the store refused, and waits through a retry-later period', async () => {
  const { locks, otherLocks, faultyStore } = await startSimulation();
  const ticket = await (await otherLocks.acquire('a')).transfer(WITHIN);
  faultyStore.getFault = () => ({ fault: 'refuse' });
  expect(await catchError(locks.resume(ticket))).toBeInstanceOf(LockStoreError);
  const until = performance.now() + 1_000;
  faultyStore.getFault = (verb) => (verb === 'reassign' && performance.now() < until ? { fault: 'defer' } : {});
  expect(await runUntilSettled(locks.resume(ticket))).toMatchObject({ keys: ['a'] });
});

it('works in TestLocks', async () => {
  const locks = new TestLocks();
  const ticket = await (await locks.acquire('a')).transfer(WITHIN);
  expect(await locks.tryAcquire('a')).toBeNull();
  await (await locks.resume(ticket)).release();
  expect(await isHeld(locks, 'a')).toBe(false);
});
