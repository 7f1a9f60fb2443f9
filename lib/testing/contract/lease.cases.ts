import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockLostError, LockStoreError } from '../../errors.js';
import { assertIncreasing } from './assertions.js';
import type { Cases } from './test-fixture.js';

/** Renewal, expiry and loss of a lease. */
export const leaseCases: Cases = {
  async 'the watchdog keeps a lock past its ttl, and waiting is not charged to the next lease'(fixture) {
    const [holder, waiter] = await fixture.createApps(2, { ttl: fixture.shortTtlMs });
    const held = await holder.acquire('key');
    const queued = await fixture.enqueueCall(waiter, 'key');
    const early = await Promise.race([queued.lock, sleep(1.25 * fixture.shortTtlMs)]);
    assert.equal(early, undefined, 'The waiter got in beside the holder.');
    held.assertHeld();
    await held.release();
    const next = await queued.lock;
    await sleep(fixture.shortTtlMs / 2);
    next.assertHeld();
    await holder.assertBusy('key');
    await next.release();
  },

  async 'a waiter is granted the key when the lease of a crashed holder ends'(fixture) {
    const [holder, waiter] = await fixture.createApps(2);
    const held = await holder.acquire('key', { ttl: fixture.shortTtlMs });
    const queued = await fixture.enqueueCall(waiter, 'key');
    await holder.crash();
    assertIncreasing([held.fencingToken, (await queued.lock).fencingToken]);
  },

  async 'a holder is notified of a loss, and its release does not affect the next holder'(fixture) {
    const [holder, other] = await fixture.createApps(2);
    const section = holder.withLock(
      'key',
      async (lock) => {
        await other.forceRelease('key', (await other.getOwners('key'))[0]);
        assertIncreasing([lock.fencingToken, (await other.acquire('key')).fencingToken]);
        await fixture.waitUntil('the signal aborts', () => lock.signal.aborted);
        return 'done';
      },
      { ttl: fixture.shortTtlMs },
    );
    await assert.rejects(section, { name: LockLostError.name, result: 'done' });
    await holder.assertBusy('key');
  },

  async 'past maxHold the signal aborts, and only then does another app get in'(fixture) {
    const [holder, other] = await fixture.createApps(2);
    const { signal } = await holder.acquire('key', { ttl: fixture.shortTtlMs, maxHold: 200 });
    await other.withLock('key', () => assert(signal.reason instanceof LockLostError, 'The holder was not notified.'));
  },

  async 'shutdown rejects new callers, serves its waiters, and renews a running section to its end'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const taken = await other.acquire('taken');
    const queued = await fixture.enqueueCall(app, 'taken');
    const held = await app.acquire('key', { ttl: fixture.shortTtlMs });
    const closed = app.close();
    await assert.rejects(app.acquire('new'), LockStoreError);
    await taken.release();
    await (await queued.lock).release();
    await sleep(1.25 * fixture.shortTtlMs);
    held.assertHeld();
    await other.assertBusy('key');
    await held.release();
    await closed;
    await other.assertFreed('key');
    assert.equal((await other.inspect('taken')).waiting, 0);
  },

  async 'a shutdown timeout aborts the signal, and frees no lock under running work'(fixture) {
    const [app, other] = await fixture.createApps(2, { shutdownGrace: 0 });
    const { signal } = await app.acquire('key');
    await app.close();
    assert(signal.reason instanceof LockLostError, 'The holder was not notified.');
    await other.assertBusy('key');
  },
};
