import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertElapsed, runConcurrently } from './assertions.js';
import type { Cases } from './test-fixture.js';

/** A key stays held until `minHold` after its grant, even if the holder releases it or crashes. */
export const minHoldCases: Cases = {
  async 'of many apps that skip when busy, one runs'(fixture) {
    const apps = await fixture.createApps(3);
    let runs = 0;
    for (const app of [...apps, ...apps]) {
      await runConcurrently(2, () =>
        app.withLock('job', () => runs++, { onBusy: 'skip', minHold: 2 * fixture.timeoutMs }),
      );
    }
    assert.equal(runs, 1);
  },

  async "it also blocks the callers that wait in the holder's own app"(fixture) {
    const app = await fixture.createApp();
    const start = performance.now();
    await Promise.all([
      app.withLock('key', () => {}, { minHold: 400 }),
      app.withLock('key', () => assertElapsed(start, 400)),
    ]);
  },

  async 'it counts from the grant, so a longer section frees its key at once'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await app.withLock('key', () => sleep(350), { minHold: 300 });
    assert.deepEqual(await other.getOwners('key'), []);
  },

  async 'it delays neither the caller nor shutdown, and outlasts the exit'(fixture) {
    const [app, other] = await fixture.createApps(2, { shutdownGrace: Infinity });
    await app.withLock('key', () => {}, { minHold: 4 * fixture.timeoutMs });
    await app.close();
    await other.assertBusy('key');
  },

  async 'it outlasts a crash, a renewal and a shorter ttl, and then ends'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const minHold = 2 * fixture.shortTtlMs;
    const start = performance.now();
    await app.acquire('renewed', { ttl: fixture.shortTtlMs, minHold });
    await app.withLock('released', () => sleep(fixture.shortTtlMs / 2), { ttl: fixture.shortTtlMs, minHold });
    const lastStart = performance.now();
    await app.acquire('fresh', { ttl: fixture.shortTtlMs, minHold: Math.ceil(1.5 * fixture.shortTtlMs) });
    await app.crash();
    await Promise.all([
      other.withLock('renewed', () => assertElapsed(start, minHold)),
      other.withLock('released', () => assertElapsed(start, minHold)),
      other.withLock('fresh', () => assertElapsed(lastStart, Math.ceil(1.5 * fixture.shortTtlMs))),
    ]);
  },

  async 'the minHold of a cancelled waiter blocks no caller'(fixture) {
    const [holder, waiter] = await fixture.createApps(2);
    const held = await holder.acquire('key');
    const cancel = new AbortController();
    await fixture.enqueueCall(waiter, 'key', { minHold: 4 * fixture.timeoutMs, signal: cancel.signal });
    const released = held.release();
    cancel.abort();
    await released;
    await holder.assertFreed('key');
  },
};
