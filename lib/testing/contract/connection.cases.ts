import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { WAITER_HEARTBEAT_MS } from '../../core/contract/store.js';
import { assertElapsed, assertIncreasing } from './assertions.js';
import type { Cases } from './test-fixture.js';

/** The guarantees of `StoreConnection` and `Claim`, tested without the core. */
export const connectionCases: Cases = {
  async 'acquire does not settle before it has returned'(fixture) {
    const client = fixture.createClient();
    const statuses: string[] = [];
    await client.probeKey('key');
    for (const claim of [client.createClaim('key'), client.createClaim('key')]) {
      const countBefore = statuses.length;
      const settled = client
        .openClaim(claim)
        .acquire(0, 1)
        .then(({ status }) => statuses.push(status));
      assert.equal(statuses.length, countBefore, 'The result was delivered synchronously.');
      await settled;
    }
    assert.deepEqual(statuses, ['granted', 'busy']);
  },

  async 'a repeated acquire is granted anew, and one release frees it'(fixture) {
    const client = fixture.createClient();
    const claim = client.createClaim('key');
    const [first, second] = [await client.expectGrant(claim), await client.expectGrant(claim)];
    assert(second.token >= first.token, 'The second grant has a lower token.');
    assert.deepEqual(await client.getOwners('key'), [claim.owner]);
    assert.equal(await client.release(claim), true);
    assertIncreasing([second.token, (await client.expectGrant(client.createClaim('key'))).token]);
  },

  async 'a repeated acquire keeps one queue entry, and release removes it'(fixture) {
    const client = fixture.createClient();
    const waiter = client.createClaim('key', { joinsQueue: true });
    await client.expectGrant(client.createClaim('key'));
    for (let count = 0; count < 3; count++) assert.equal(await client.tryAcquire(waiter), false);
    assert.equal((await client.connection.inspect('key')).waiting, 1);
    await client.release(waiter);
    await fixture.waitUntil('the queue is empty', async () => (await client.connection.inspect('key')).waiting === 0);
  },

  async 'a claim without joinsQueue is not queued'(fixture) {
    const client = fixture.createClient();
    await client.expectGrant(client.createClaim('key'));
    assert.equal(await client.tryAcquire(client.createClaim('key')), false);
    assert.equal((await client.connection.inspect('key')).waiting, 0);
  },

  async 'only the owner renews or releases a lease'(fixture) {
    const [client, other] = [fixture.createClient(), fixture.createClient()];
    const claim = client.createClaim('key');
    await client.expectGrant(claim);
    for (const nonOwner of [client, other]) {
      assert.equal(await nonOwner.renew(nonOwner.createClaim('key')), false);
      await nonOwner.release(nonOwner.createClaim('key'));
    }
    assert.deepEqual(await other.getOwners('key'), [claim.owner]);
    assert.equal(await client.renew(claim), true);
  },

  async 'a repeated release does not affect the next holder'(fixture) {
    const client = fixture.createClient();
    const [first, next] = [client.createClaim('key'), client.createClaim('key')];
    await client.expectGrant(first);
    await client.release(first);
    await client.expectGrant(next);
    await client.release(first);
    assert.deepEqual(await client.getOwners('key'), [next.owner]);
  },

  async 'renew never recreates a lease that was released or taken away'(fixture) {
    const [client, operator] = [fixture.createClient(), fixture.createClient()];
    const [released, evicted] = [client.createClaim('released'), client.createClaim('evicted')];
    await Promise.all([client.expectGrant(released), client.expectGrant(evicted)]);
    await client.release(released);
    assert.equal(await operator.connection.forceRelease('evicted', evicted.owner), true);
    for (const claim of [released, evicted]) {
      assert.equal(await client.renew(claim), false);
      assert.deepEqual(await operator.getOwners(claim.key), []);
    }
  },

  async 'a lease that is not renewed ends, and cannot be renewed after that'(fixture) {
    const [client, other] = [fixture.createClient(), fixture.createClient()];
    const [claim, next] = [client.createClaim('key', { ttlMs: fixture.shortTtlMs }), other.createClaim('key')];
    const start = performance.now();
    const { ttlMs = claim.ttlMs } = await client.expectGrant(claim);
    await fixture.waitUntil('the lease ends', () => other.tryAcquire(next));
    assertElapsed(start, ttlMs);
    await other.release(next);
    assert.equal(await client.renew(claim), false);
    assert.deepEqual(await other.getOwners('key'), []);
  },

  async 'disposing of a claim does not free its lease'(fixture) {
    const [client, other] = [fixture.createClient(), fixture.createClient()];
    const claim = await client.holdKey('key');
    client.disposeClaim(claim);
    // Allows time for a release that the store must not send.
    await sleep(WAITER_HEARTBEAT_MS);
    assert.deepEqual(await other.getOwners('key'), [claim.owner]);
    assert.equal(await other.probeKey('key'), 'busy');
  },

  async 'a second claim for a disposed owner releases its lease'(fixture) {
    const [client, other] = [fixture.createClient(), fixture.createClient()];
    const claim = await client.holdKey('key');
    client.disposeClaim(claim);
    assert.equal(await client.release(claim), true);
    assert.deepEqual(await other.getOwners('key'), []);
    assertIncreasing([claim.token, (await other.holdKey('key')).token]);
  },

  async 'an operation that is pending when its claim is disposed of still settles'(fixture) {
    const client = fixture.createClient();
    const claim = await client.holdKey('key');
    const renewal = client.renew(claim);
    client.disposeClaim(claim);
    await Promise.allSettled([renewal]);
    assert.deepEqual(await client.getOwners('key'), [claim.owner]);
  },

  async 'operations of one tick take effect in order'(fixture) {
    const client = fixture.createClient();
    // Operations that return `retry-later` are unordered, so wait until the store is ready.
    await client.probeKey('key');
    const [first, second, third, fourth] = [1, 2, 3, 4].map(() => client.createClaim('key'));
    assert.deepEqual(await Promise.all([client.tryAcquire(first), client.tryAcquire(second)]), [true, false]);
    assert.deepEqual(await Promise.all([client.release(first), client.tryAcquire(third)]), [true, true]);
    await Promise.all([client.release(third), client.acquire(fourth), client.release(fourth)]);
    await client.expectGrant(client.createClaim('key'));
  },

  async 'the tokens of a grant are never given again'(fixture) {
    const clients = [fixture.createClient(), fixture.createClient()];
    const tokens: number[] = [];
    for (let round = 0; round < 6; round++) {
      const client = clients[round % 2];
      const claim = client.createClaim('key', { tokenCount: 64 });
      await fixture.waitUntil('the key is free', () => client.tryAcquire(claim));
      const grant = await client.expectGrant(claim);
      assert(grant.tokenCount >= 1, 'A grant has at least one token.');
      tokens.push(...new Set([grant.token, grant.token + grant.tokenCount - 1]));
      await client.release(claim);
    }
    assertIncreasing(tokens);
  },

  async 'a release wakes the next waiter, unless that waiter polls'(fixture) {
    const [holder, waiter] = [fixture.createClient(), fixture.createClient()];
    let round = 0;
    // Some hints may be lost, for example before the waiter has subscribed, but not all.
    await fixture.waitUntil('a waiter is woken', async () => {
      const key = `key:${round++}`;
      const [held, waiting] = [holder.createClaim(key), waiter.createClaim(key, { joinsQueue: true })];
      await holder.expectGrant(held);
      const result = await waiter.acquire(waiting);
      assert(result.status === 'busy', 'The key was granted twice.');
      const isPolling = (result.retryAfterMs ?? Infinity) < WAITER_HEARTBEAT_MS;
      waiter.wokenOwners.length = 0;
      await holder.release(held);
      await sleep(WAITER_HEARTBEAT_MS);
      return (isPolling || waiter.wokenOwners.includes(waiting.owner)) && waiter.tryAcquire(waiting);
    });
  },

  async 'an unresponsive waiter is skipped'(fixture) {
    const [holder, unresponsive, live] = [fixture.createClient(), fixture.createClient(), fixture.createClient()];
    const [held, waiting] = [holder.createClaim('key'), live.createClaim('key', { joinsQueue: true })];
    await holder.expectGrant(held);
    assert.equal(await unresponsive.tryAcquire(unresponsive.createClaim('key', { joinsQueue: true })), false);
    assert.equal(await live.tryAcquire(waiting), false);
    await unresponsive.crash();
    // A waiter that crashes during a direct grant is a crashed holder, which another case covers.
    await sleep(WAITER_HEARTBEAT_MS);
    await holder.release(held);
    await fixture.waitUntil('the live waiter gets the key', () => live.tryAcquire(waiting));
  },

  async 'close frees no lease under abandoned work, and the lease then expires'(fixture) {
    const [client, other] = [fixture.createClient(), fixture.createClient()];
    const [claim, next] = [client.createClaim('key', { ttlMs: fixture.shortTtlMs }), other.createClaim('key')];
    const start = performance.now();
    const { ttlMs = claim.ttlMs, token } = await client.expectGrant(claim);
    await client.crash();
    await fixture.waitUntil('the lease ends', () => other.tryAcquire(next));
    assertElapsed(start, ttlMs);
    assertIncreasing([token, (await other.expectGrant(next)).token]);
  },

  async 'closing an unused connection does not affect the others'(fixture) {
    const [unused, client] = [fixture.createClient(), fixture.createClient()];
    await unused.dispose();
    await client.expectGrant(client.createClaim('key'));
  },
};
