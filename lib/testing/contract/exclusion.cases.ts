import assert from 'node:assert/strict';
import { setImmediate as setImmediatePromise, setTimeout as sleep } from 'node:timers/promises';
import { WAITER_TIMEOUT_MS } from '../../core/contract/store.js';
import { LockBusyError } from '../../errors.js';
import { assertIncreasing, assertServedInOrder, ConcurrencyCounter, runConcurrently } from './assertions.js';
import { type Cases, markHandled } from './test-fixture.js';

/** Mutual exclusion and fairness. */
export const exclusionCases: Cases = {
  async 'bodies never overlap under contention, and their tokens rise'(fixture) {
    const apps = await fixture.createApps(3);
    const overlap = new ConcurrencyCounter();
    const tokens: number[] = [];
    await runConcurrently(45, (index) =>
      apps[index % 3].withLock('key', (lock) => {
        tokens.push(lock.fencingToken);
        return overlap.track(() => sleep(2));
      }),
    );
    assert.equal(overlap.maxCount, 1);
    assertIncreasing(tokens);
  },

  async 'tokens rise when a lease passes between the callers of one app'(fixture) {
    const apps = await fixture.createApps(2);
    const tokens: number[] = [];
    await runConcurrently(300, (index) =>
      apps[index % 2].withLock('key', (lock) => void tokens.push(lock.fencingToken)),
    );
    assert.equal(tokens.length, 300);
    assertIncreasing(tokens);
  },

  async 'wait 0 takes a free key, and is refused a held one'(fixture) {
    const apps = await fixture.createApps(2);
    for (let round = 0; round < 6; round++) {
      const lock = await apps[round % 2].acquire('key', { wait: 0 });
      for (const app of apps) await assert.rejects(app.acquire('key', { wait: 0 }), LockBusyError);
      await lock.release();
    }
  },

  async 'of several apps that try once at the same instant, one gets the key or keys'(fixture) {
    const apps = await fixture.createApps(3);
    await apps[0].assertFreed('ready');
    for (let round = 0; round < 8; round++) {
      const keys = Array.from({ length: round % 2 === 0 ? 1 : 5 }, (_, index) => `round:${round}:${index}`);
      const locks = (await Promise.all(apps.map((app) => app.tryAcquire(keys)))).filter((lock) => lock !== null);
      assert.equal(locks.length, 1, `${locks.length} apps got ${keys.length} keys in round ${round}.`);
      await locks[0].release();
    }
  },

  async 'different keys do not wait for each other'(fixture) {
    const apps = await fixture.createApps(2);
    const locks = await runConcurrently(100, (index) => apps[index % 2].acquire(`key:${index}`, { wait: 0 }));
    assert.equal((await apps[0].listHeldKeys()).length, 100);
    await Promise.all(locks.map((lock) => lock.release()));
    assert.deepEqual(await apps[1].listHeldKeys(), []);
  },

  async 'a wait that times out or is cancelled leaves no lease or queue entry'(fixture) {
    const [holder, waiter] = await fixture.createApps(2);
    const held = await holder.acquire('key');
    const cancel = new AbortController();
    const cancelled = await fixture.enqueueCall(waiter, 'key', { signal: cancel.signal });
    await assert.rejects(holder.acquire('key', { wait: 50 }), LockBusyError);
    cancel.abort(new RangeError('No longer needed'));
    await assert.rejects(cancelled.lock, RangeError);
    await held.release();
    await holder.assertFreed('key');
    await fixture.waitUntil('the queue is empty', async () => (await holder.inspect('key')).waiting === 0);
  },

  async 'apps are served in their order of arrival, however long they wait'(fixture) {
    const [holder, ...waiters] = await fixture.createApps(4);
    const held = await holder.acquire('key');
    const queue = [];
    for (const waiter of waiters) queue.push(await fixture.enqueueCall(waiter, 'key'));
    await sleep(1.25 * WAITER_TIMEOUT_MS);
    await held.release();
    // The holder requests the key again immediately, and must join the end of the queue.
    await assertServedInOrder(fixture, [...queue, { lock: holder.acquire('key') }]);
  },

  async 'an app with continuous callers starves no other'(fixture) {
    const [busyApp, otherApp] = await fixture.createApps(2);
    let runCount = 0;
    let isServed = false;
    const work = (): Promise<number> => setImmediatePromise(runCount++);
    const callers = markHandled(
      runConcurrently(8, async () => {
        while (!isServed) await busyApp.withLock('key', work);
      }),
    );
    await fixture.waitUntil('the key is in demand', () => runCount > 8);
    await otherApp.withLock('key', () => (isServed = true));
    await callers;
  },

  async 're-entry keeps the lock and its token'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await app.withLock('key', async (outer) => {
      assert.equal(await app.withLock('key', (inner) => inner.fencingToken), outer.fencingToken);
      await other.assertBusy('key');
    });
    await other.assertFreed('key');
  },
};
