import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockLostError, LockUsageError } from '../../errors.js';
import { assertElapsed, assertIncreasing } from './assertions.js';
import type { Cases } from './test-fixture.js';

/** `transfer` and `resume`. */
export const transferCases: Cases = {
  async 'a lock is transferred with a higher token, and no waiter is granted it in between'(fixture) {
    const [sender, receiver, contender] = await fixture.createApps(3);
    const keys = ['a', 'b'];
    const original = await sender.acquire(keys);
    const queued = await fixture.enqueueCall(contender, 'a');
    const ticket = await original.transfer({ within: 4 * fixture.timeoutMs });
    assert.throws(() => original.assertHeld(), LockLostError);
    await original.release();
    await sender.close();
    await contender.assertBusy('b');

    const resumed = await receiver.resume(ticket);
    assert.deepEqual([resumed.keys, original.signal.aborted], [keys, false]);
    for (const key of keys) assertIncreasing([original.fencingTokenOf(key), resumed.fencingTokenOf(key)]);
    await contender.assertBusy('b');
    await resumed.release();
    assert.equal(resumed.signal.aborted, false);
    assertIncreasing([resumed.fencingToken, (await queued.lock).fencingToken]);
    await contender.assertFreed('b');
  },

  async 'the keys stay held for "within" after the sender crashes, and then the ticket expires'(fixture) {
    const [sender, other] = await fixture.createApps(2);
    const within = 1.5 * fixture.shortTtlMs;
    const original = await sender.acquire('key', { ttl: fixture.shortTtlMs });
    const start = performance.now();
    const ticket = await original.transfer({ within });
    await sender.crash();
    await other.withLock('key', () => assertElapsed(start, within));
    await assert.rejects(other.resume(ticket), LockLostError);
  },

  async 'exactly one of several concurrent resumes of a ticket succeeds'(fixture) {
    const apps = await fixture.createApps(3);
    const ticket = await (await apps[0].acquire(['a', 'b'])).transfer({ within: 4 * fixture.timeoutMs });
    const outcomes = await Promise.all(apps.map((app) => app.resume(ticket).catch((error: unknown) => error)));
    assert.equal(outcomes.filter((outcome) => outcome instanceof LockLostError).length, 2);
    await assert.rejects(apps[0].resume(ticket), LockLostError);
    await Promise.all(['a', 'b'].map((key) => apps[0].assertBusy(key)));
  },

  async 'a resumed lock of any kind is renewed, and can be transferred again'(fixture) {
    const [sender, receiver] = await fixture.createApps(2);
    const within = 4 * fixture.timeoutMs;
    await Promise.all(
      fixture.lockVariants.map(async (options, index) => {
        const key = `key:${index}`;
        const original = await sender.acquire(key, { ...options, name: 'edit' });
        const resumed = await receiver.resume(await original.transfer({ within }), { ttl: fixture.shortTtlMs });
        await sleep(1.25 * fixture.shortTtlMs);
        const back = await sender.resume(await resumed.transfer({ within }));
        const { holders } = await receiver.inspect(key);
        assert.deepEqual([holders.length, holders[0].name], [1, 'edit']);
        await back.release();
        await receiver.assertFreed(key);
      }),
    );
  },

  async 'a force-released lock cannot be transferred, and a transferred lock can be force-released'(fixture) {
    const [sender, operator] = await fixture.createApps(2);
    const options = { within: 4 * fixture.timeoutMs };
    const forceRelease = async (key: string): Promise<void> =>
      assert.equal(await operator.forceRelease(key, (await operator.getOwners(key))[0]), true);
    const lost = await sender.acquire('lost');
    await forceRelease('lost');
    await assert.rejects(lost.transfer(options), LockLostError);
    const ticket = await (await sender.acquire('parked')).transfer(options);
    await forceRelease('parked');
    await assert.rejects(sender.resume(ticket), LockLostError);
    await operator.assertFreed(['lost', 'parked']);
  },
};

/** For a store without `reassign`. */
export const noTransferCases: Cases = {
  async 'transfer is a usage error, and the lock is kept'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const lock = await app.acquire('key');
    await assert.rejects(lock.transfer({ within: 1_000 }), LockUsageError);
    lock.assertHeld();
    await other.assertBusy('key');
  },
};
