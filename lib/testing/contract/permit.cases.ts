import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockUsageError } from '../../errors.js';
import { assertServedInOrder, ConcurrencyCounter, runConcurrently } from './assertions.js';
import type { Cases } from './test-fixture.js';

const TWO_PERMITS = { permits: 2 };

/** At most `permits` holders across all apps. */
export const permitCases: Cases = {
  async 'exactly that many hold together, each with its own token'(fixture) {
    const [a, b] = await fixture.createApps(2);
    const options = { permits: 3, wait: 0 };
    const locks = await Promise.all([a, a, b].map((app) => app.acquire('key', options)));
    assert.equal(new Set(locks.map((lock) => lock.fencingToken)).size, 3);
    await Promise.all([a, b].map((app) => app.assertBusy('key', options)));
    await locks[0].release();
    await b.acquire('key', options);
    await a.assertBusy('key', options);
  },

  async 'never more hold under contention'(fixture) {
    const apps = await fixture.createApps(3);
    const overlap = new ConcurrencyCounter();
    await runConcurrently(45, (index) =>
      apps[index % 3].withLock('key', () => overlap.track(() => sleep(5)), TWO_PERMITS),
    );
    assert(overlap.maxCount <= 2, `${overlap.maxCount} held 2 permits.`);
  },

  async 'a freed permit goes to the first in the queue'(fixture) {
    const [holder, ...waiters] = await fixture.createApps(4);
    const [freed] = await runConcurrently(2, () => holder.acquire('key', TWO_PERMITS));
    const queue = [];
    for (const waiter of waiters) queue.push(await fixture.enqueueCall(waiter, 'key', TWO_PERMITS));
    await freed.release();
    await assertServedInOrder(fixture, [...queue, { lock: holder.acquire('key', TWO_PERMITS) }]);
  },

  async 'a semaphore and a plain lock on one key get a usage error, until the key is free'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const held = await app.acquire('key', TWO_PERMITS);
    for (const options of [{}, { wait: 0 }, { mode: 'shared' } as const]) {
      await assert.rejects(other.acquire('key', options), { name: LockUsageError.name, message: /permits: 2/ });
    }
    await held.release();
    await other.acquire('key');
    await assert.rejects(app.acquire('key', TWO_PERMITS), { name: LockUsageError.name, message: /permits: 1/ });
  },

  async 'callers may differ in permits, and each is admitted while the holder count is below its own'(fixture) {
    const [before, after] = await fixture.createApps(2);
    const three = { permits: 3, wait: 0 };
    const old = await runConcurrently(2, () => before.acquire('key', TWO_PERMITS));
    const raised = await after.acquire('key', three);
    await after.assertBusy('key', three);
    await old[0].release();
    await before.assertBusy('key', TWO_PERMITS);
    const queued = await fixture.enqueueCall(before, 'key', TWO_PERMITS);
    await raised.release();
    await queued.lock;
    await after.acquire('key', three);
    old[1].assertHeld();
  },

  async "a dead holder's permit comes back, while a live one's is renewed"(fixture) {
    const [dead, live, waiter] = await fixture.createApps(3, { ttl: fixture.shortTtlMs });
    const [kept] = await Promise.all([live, dead].map((app) => app.acquire('key', TWO_PERMITS)));
    await dead.crash();
    await waiter.acquire('key', TWO_PERMITS);
    await waiter.assertBusy('key', TWO_PERMITS);
    kept.assertHeld();
  },

  async 'minHold keeps one permit, and forceRelease frees one'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await app.withLock('key', () => {}, { ...TWO_PERMITS, minHold: 4 * fixture.timeoutMs });
    const [owner] = await other.getOwners('key');
    const kept = await app.acquire('key', TWO_PERMITS);
    await other.assertBusy('key', TWO_PERMITS);
    assert.equal(await other.forceRelease('key', owner), true);
    await other.acquire('key', TWO_PERMITS);
    await other.assertBusy('key', TWO_PERMITS);
    kept.assertHeld();
  },
};
