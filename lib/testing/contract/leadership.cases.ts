import assert from 'node:assert/strict';
import type { Subscription } from 'rxjs';
import type { LockHandle } from '../../core/contract/lock-handle.js';
import type { TestApp } from './test-app.js';
import { assertIncreasing } from './assertions.js';
import type { Cases, TestFixture } from './test-fixture.js';

/** An app that subscribes to `leadership`, and the values that it has received. */
class Candidate {
  readonly emissions: (LockHandle | null)[] = [];
  readonly subscription: Subscription;

  constructor(
    readonly app: TestApp,
    ttl?: number,
  ) {
    this.subscription = app.leadership('job', { ttl }).subscribe((term) => this.emissions.push(term));
  }

  get isLeader(): boolean {
    return !this.subscription.closed && Boolean(this.emissions.at(-1));
  }
}

/** Waits for a leader, and fails if there are two. */
async function waitForLeader(fixture: TestFixture, candidates: readonly Candidate[]): Promise<Candidate> {
  await fixture.waitUntil('an app leads', () => candidates.some(({ isLeader }) => isLeader));
  const leaders = candidates.filter(({ isLeader }) => isLeader);
  assert.equal(leaders.length, 1, 'Several apps lead.');
  return leaders[0];
}

/** One app leads at a time. */
export const leadershipCases: Cases = {
  async 'one app leads, and another follows when it resigns or shuts down'(fixture) {
    const candidates = (await fixture.createApps(3)).map((app) => new Candidate(app));
    await fixture.waitUntil('two apps wait', async () => (await candidates[0].app.inspect('leader:job')).waiting === 2);
    const first = await waitForLeader(fixture, candidates);
    first.subscription.unsubscribe();
    const second = await waitForLeader(fixture, candidates);
    await second.app.close();
    assert.deepEqual([second.emissions.at(-1), second.subscription.closed], [null, true]);
    const third = await waitForLeader(fixture, candidates);
    assertIncreasing([first, second, third].map(({ emissions }) => emissions[0]?.fencingToken ?? NaN));
  },

  async 'a crashed leader is replaced'(fixture) {
    const candidates = (await fixture.createApps(2)).map((app) => new Candidate(app, fixture.shortTtlMs));
    const first = await waitForLeader(fixture, candidates);
    await first.app.crash();
    assert.notEqual(await waitForLeader(fixture, candidates), first);
  },

  async 'a leader is notified of a loss, and campaigns again'(fixture) {
    const [app, operator] = await fixture.createApps(2);
    const { emissions } = await waitForLeader(fixture, [new Candidate(app, fixture.shortTtlMs)]);
    await operator.forceRelease('leader:job', (await operator.getOwners('leader:job'))[0]);
    await fixture.waitUntil('it is elected again', () => emissions.length >= 3);
    const [lost, between, regained] = emissions;
    assert.deepEqual([lost?.signal.aborted, between], [true, null]);
    assertIncreasing([lost, regained].map((term) => term?.fencingToken ?? NaN));
  },
};
