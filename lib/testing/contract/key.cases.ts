import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockBusyError } from '../../errors.js';
import { ConcurrencyCounter, runConcurrently } from './assertions.js';
import type { Cases } from './test-fixture.js';

/** Keys that mean something to a pattern, a query, a path or a cluster, and pairs that an encoding could merge. */
const EDGE_CASE_KEYS = [
  ...['a', 'A', 'a ', ' ', 'a\0', 'a\0b', '\0', 'a\r\n', 'a\t', '0', '00', 'null', '__proto__'],
  ...['*', 'a*', '?', '[a]', '\\', 'a\\', '%', 'a%', '_', '%2F', '%00', "'", '"', "' OR ''='", '$1', ',', ';--'],
  ...['{', '}', '{}', '{a}', '{a}b', '}{', '/', '/a', 'a/', 'a/b', 'a//b', '.', '..', '../a', 'zookeeper'],
  ...['\u00e9', 'e\u0301', '\u00ff', '\ufffd', '\uffff', '🔒', '🔓'],
  ...['x'.repeat(1_024), `${'x'.repeat(1_023)}y`, '🔒'.repeat(256), '/'.repeat(1_024), '\0'.repeat(1_024)],
];

/** What a store might call its own records, alone and beside the key `a`. */
const BOOKKEEPING_KEYS = ['queue', 'lines', 'waiters', 'holders', 'tokens', 'fence', 'wake'].flatMap((word) => [
  word,
  `\0${word}`,
  `a:${word}`,
  `${word}:a`,
  `{a}:${word}`,
  `a/${word}`,
  `a\0${word}`,
  `a\u00ff${word}`,
]);

/** Any text is a key, and a call may have several. */
export const keyCases: Cases = {
  async 'any text is a key of its own'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const locks = await Promise.all(EDGE_CASE_KEYS.map((key) => app.acquire(key, { wait: 0 })));
    await Promise.all(EDGE_CASE_KEYS.map((key) => other.assertBusy(key)));
    assert.deepEqual(await other.listHeldKeys(), EDGE_CASE_KEYS.toSorted());
    await Promise.all(locks.map((lock) => lock.release()));
    await other.assertFreed(EDGE_CASE_KEYS);
  },

  async 'any text can be waited for'(fixture) {
    const [app, other] = await fixture.createApps(2);
    const keys = ['\0', '{}', '}{a', "'%\\", '../.', '🔒'.repeat(256)];
    const held = await app.acquire(keys);
    const queue = await Promise.all(keys.map((key) => fixture.enqueueCall(other, key)));
    await held.release();
    for (const { lock } of queue) await (await lock).release();
  },

  async "no key reaches the store's own records"(fixture) {
    const [app, other] = await fixture.createApps(2);
    const held = await app.acquire('a');
    const queued = await fixture.enqueueCall(other, 'a');
    await app.withLock(BOOKKEEPING_KEYS, () => other.assertBusy('a'), { wait: 0 });
    assert.deepEqual(await app.listHeldKeys(), ['a']);
    await held.release();
    assert((await queued.lock).fencingToken > held.fencingToken, 'The token fell.');
  },

  async 'prefixes keep apps apart, and are plain text too'(fixture) {
    const apps = await Promise.all(
      ['a:', '*:', '%:', '{a}/'].map((end) => fixture.createApp({ prefix: fixture.prefix + end })),
    );
    await Promise.all(apps.map((app, index) => app.acquire(['key', `own:${index}`], { wait: 0 })));
    for (const [index, app] of apps.entries()) assert.deepEqual(await app.listHeldKeys(), ['key', `own:${index}`]);
  },

  async 'the prefix may be empty'(fixture) {
    const [bare, prefixed] = await Promise.all([fixture.createApp({ prefix: '' }), fixture.createApp()]);
    await bare.withLock(`${fixture.prefix}key`, async () => {
      await prefixed.assertBusy('key');
      assert.deepEqual(await bare.listHeldKeys(fixture.prefix), [`${fixture.prefix}key`]);
    });
    await prefixed.assertFreed('key');
  },

  async 'several keys in any order neither overlap nor deadlock'(fixture) {
    const apps = await fixture.createApps(2);
    const overlap = new ConcurrencyCounter();
    const orders = ['ab', 'baa', 'cb', 'ca', 'cba'].map((letters) => [...letters]);
    await runConcurrently(20, (index) =>
      apps[index % 2].withLock(orders[index % 5], () => overlap.track(() => sleep(1))),
    );
    assert.equal(overlap.maxCount, 1);
  },

  async 'several keys are all or nothing'(fixture) {
    const [app, other] = await fixture.createApps(2);
    await other.acquire('c');
    await assert.rejects(app.acquire(['d', 'c', 'b', 'a'], { wait: 0 }), LockBusyError);
    await other.assertFreed(['a', 'b', 'd']);
  },
};
