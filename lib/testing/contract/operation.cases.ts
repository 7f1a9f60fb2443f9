import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockBusyError } from '../../errors.js';
import type { Cases } from './test-fixture.js';

/** `inspect`, `list`, `forceRelease`, `ping` and diagnostics. */
export const operationCases: Cases = {
  async 'inspect shows the holder, its lease and the waiters'(fixture) {
    const [holder, waiter] = await fixture.createApps(2);
    assert.deepEqual(await waiter.inspect('key'), { holders: [], waiting: 0 });
    const ttl = 2 * fixture.timeoutMs;
    await holder.acquire('key', { ttl });
    await fixture.enqueueCall(waiter, 'key');
    const { holders, waiting } = await holder.inspect('key');
    assert.deepEqual([holders.length, waiting], [1, 1]);
    const [{ owner, expiresIn }] = holders;
    assert(owner.includes(`:${process.pid}:`), `The owner ${owner} shows no pid.`);
    assert(expiresIn > 0 && expiresIn <= ttl, `A lease of ${ttl} ms expires in ${expiresIn}.`);
  },

  async "inspect shows a holder's name as it was given, and for how long it has held"(fixture) {
    const [holder, other] = await fixture.createApps(2);
    const name = `order:<id> "'\\/#%\n\0€🔒`;
    for (const options of fixture.lockVariants) {
      const start = performance.now();
      const lock = await holder.acquire('key', { ...options, name, ttl: fixture.shortTtlMs });
      // Long enough for a renewal, which must change neither.
      await sleep(fixture.shortTtlMs / 2);
      const [{ name: actualName, heldFor = NaN }] = (await other.inspect('key')).holders;
      assert.equal(actualName, name);
      assert(
        heldFor >= 0.45 * fixture.shortTtlMs && heldFor <= performance.now() - start + 50,
        `It has held for ${heldFor} ms.`,
      );
      await lock.release();
    }
  },

  async 'LockBusyError has the busy key and its holder, and onBusy can return a fallback'(fixture) {
    const [holder, other] = await fixture.createApps(2);
    await holder.acquire('taken', { name: 'import' });
    const [owner] = await other.getOwners('taken');
    await fixture.waitUntil('an error names the holder', async () => {
      const error = await other.acquire(['free', 'taken'], { wait: 0 }).catch((error: unknown) => error);
      assert(error instanceof LockBusyError && error.key === 'taken', 'The error does not have the busy key.');
      return error.holder?.owner === owner && error.holder.name === 'import';
    });
    assert.equal(await other.withLock('taken', () => 'ran', { onBusy: () => 'fell back' }), 'fell back');
  },

  async 'a cancelled call leaves the queue'(fixture) {
    const [holder, other] = await fixture.createApps(2);
    await holder.acquire('key');
    const controller = new AbortController();
    const { lock } = await fixture.enqueueCall(other, 'key', { signal: controller.signal });
    controller.abort();
    await assert.rejects(lock, { name: 'AbortError' });
    await fixture.waitUntil('nobody waits', async () => (await holder.inspect('key')).waiting === 0);
  },

  async 'of two nested calls that wait for each other, one fails and the other goes on'(fixture) {
    const app = await fixture.createApp();
    let holderCount = 0;
    const nest = (outer: string, inner: string): Promise<unknown> =>
      app
        .withLock(outer, async () => {
          holderCount++;
          await fixture.waitUntil('both hold their first key', () => holderCount === 2);
          await app.withLock(inner, () => {}, { wait: Infinity });
        })
        .catch((error: unknown) => error);
    const errors = (await Promise.all([nest('a', 'b'), nest('b', 'a')])).filter(Boolean);
    assert(errors.length === 1 && errors[0] instanceof LockBusyError, 'Exactly one call should have failed as busy.');
  },

  async 'list returns the held keys that start with a literal prefix'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await app.acquire(['order:1', 'order:2', 'other', 'o*', 'o%', 'o_', 'o[r]', 'o\\', 'Order:3']);
    await app.withLock('order:released', () => {});
    assert.deepEqual(await other.listHeldKeys('order:'), ['order:1', 'order:2']);
    for (const start of ['o*', 'o%', 'o_', 'o[r]', 'o\\']) assert.deepEqual(await other.listHeldKeys(start), [start]);
    assert.deepEqual(await other.listHeldKeys('o?'), []);
  },

  async 'list reaches every one of many keys'(fixture) {
    const app = await fixture.createApp();
    const keys = Array.from({ length: 300 }, (_, index) => `key:${index}`).sort();
    assert.deepEqual(await app.withLock(keys, () => app.listHeldKeys()), keys);
  },

  async 'inspect and list omit an expired lease'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await app.acquire('key', { ttl: fixture.shortTtlMs });
    await app.crash();
    await fixture.waitUntil('inspect shows no holder', async () => (await other.getOwners('key')).length === 0);
    assert.deepEqual(await other.listHeldKeys(), []);
  },

  async 'forceRelease frees the key from the named owner alone, and the next waiter gets in'(fixture) {
    const [holder, waiter] = await fixture.createApps(2);
    await holder.acquire(['key', 'other']);
    const queued = await fixture.enqueueCall(waiter, 'key');
    const [owner] = await waiter.getOwners('key');
    for (const nonOwner of ['*', '%', owner.slice(0, -1)])
      assert.equal(await waiter.forceRelease('key', nonOwner), false);
    assert.equal(await waiter.forceRelease('other', owner), false);
    assert.equal(await waiter.forceRelease('key', owner), true);
    await queued.lock;
    assert.equal(await holder.forceRelease('key', owner), false);
    await holder.assertBusy('key');
  },

  async 'ping succeeds, and leaves no key'(fixture) {
    const app = await fixture.createApp();
    await Promise.all([app.ping(), app.ping()]);
    assert.deepEqual(await app.listHeldKeys(), []);
  },
};
