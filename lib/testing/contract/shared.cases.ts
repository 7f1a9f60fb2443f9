import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockUsageError } from '../../errors.js';
import { assertIncreasing, assertServedInOrder, ConcurrencyCounter, runConcurrently } from './assertions.js';
import { type Cases, markHandled } from './test-fixture.js';

const SHARED = { mode: 'shared' } as const;

/** Readers hold a key together, and a writer holds it alone. */
export const sharedCases: Cases = {
  async 'readers hold together, and a writer waits for the last'(fixture) {
    const [a, b, writer] = await fixture.createApps(3);
    const [last, ...others] = await Promise.all([a, a, b].map((app) => app.acquire('key', SHARED)));
    assert.equal(new Set(await writer.getOwners('key')).size, 3);
    for (const reader of others) await reader.release();
    await writer.assertBusy('key');
    await last.release();
    const written = await writer.acquire('key');
    await a.assertBusy('key', SHARED);
    for (const reader of [last, ...others]) assertIncreasing([reader.fencingToken, written.fencingToken]);
  },

  async 'a writer never runs beside a reader or another writer'(fixture) {
    const apps = await fixture.createApps(3);
    const [readers, writers] = [new ConcurrencyCounter(), new ConcurrencyCounter()];
    const visit = async (): Promise<void> => {
      assert(readers.activeCount === 0 || writers.activeCount === 0, 'A writer ran beside a reader.');
      await sleep(2);
    };
    await runConcurrently(48, (index) =>
      index % 4 === 0
        ? apps[index % 3].withLock('key', () => writers.track(visit))
        : apps[index % 3].withLock('key', () => readers.track(visit), SHARED),
    );
    assert.equal(writers.maxCount, 1);
  },

  async 'a waiting writer stops new readers, and waiting readers the next writer'(fixture) {
    const [first, ...apps] = await fixture.createApps(4);
    const held = await first.acquire('key', SHARED);
    const queue = [await fixture.enqueueCall(apps[0], 'key')];
    await first.assertBusy('key', SHARED);
    queue.push(await fixture.enqueueCall(apps[1], 'key', SHARED), await fixture.enqueueCall(apps[2], 'key'));
    await held.release();
    await assertServedInOrder(fixture, queue);
  },

  async 'the readers behind a writer get in together when it leaves the lock or the queue'(fixture) {
    const [writer, a, b] = await fixture.createApps(3);
    const held = await writer.acquire('key');
    const readers = [await fixture.enqueueCall(a, 'key', SHARED), await fixture.enqueueCall(b, 'key', SHARED)];
    await held.release();
    await Promise.all(readers.map(({ lock }) => lock));
    const cancel = new AbortController();
    await fixture.enqueueCall(writer, 'key', { signal: cancel.signal });
    const late = await fixture.enqueueCall(a, 'key', SHARED);
    cancel.abort();
    await late.lock;
    assert.equal((await writer.getOwners('key')).length, 3);
  },

  async 'readers that always overlap starve no writer'(fixture) {
    const [writer, ...apps] = await fixture.createApps(3);
    let reads = 0;
    let written = false;
    const readers = markHandled(
      runConcurrently(4, async (index) => {
        while (!written) await apps[index % 2].withLock('key', () => sleep(10 + 3 * index, reads++), SHARED);
      }),
    );
    await fixture.waitUntil('the readers are at work', () => reads > 4);
    await writer.withLock('key', () => (written = true));
    await readers;
  },

  async "each reader has its own lease, so a dead reader's share ends while the others last"(fixture) {
    const [dead, live, writer] = await fixture.createApps(3, { ttl: fixture.shortTtlMs });
    const [kept] = await Promise.all([live, dead].map((app) => app.acquire('key', SHARED)));
    await dead.crash();
    await fixture.waitUntil('one reader is left', async () => (await writer.getOwners('key')).length === 1);
    await writer.assertBusy('key');
    kept.assertHeld();
    await kept.release();
    await writer.assertFreed('key');
  },

  async 'a read re-enters past a waiting writer, and a write inside a read is refused'(fixture) {
    const [app, writer] = await fixture.createApps(2);
    const read = (): Promise<string> => app.withLock('key', () => 'read', SHARED);
    assert.equal(await app.withLock('key', read), 'read');
    await app.withLock(
      'key',
      async () => {
        await fixture.enqueueCall(writer, 'key');
        assert.equal(await read(), 'read');
        await assert.rejects(app.withLock('key', read), LockUsageError);
      },
      SHARED,
    );
  },
};

/** In place of the cases for shared locks and permits, on a store that has neither. */
export const exclusiveOnlyCases: Cases = {
  async 'a shared lock and permits are usage errors that name the option, and take nothing'(fixture) {
    const app = await fixture.createApp();
    await assert.rejects(app.acquire('key', SHARED), { name: LockUsageError.name, message: /shared/ });
    await assert.rejects(app.acquire('key', { permits: 2 }), { name: LockUsageError.name, message: /permits/ });
    await app.assertFreed('key');
  },
};
