import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentLock, type LockHandle, LockLostError, type LockService, LockUsageError, OnLeader } from 'nestjs-locked';
import { firstValueFrom } from 'rxjs';
import {
  waitUntilAborted,
  catchError,
  advanceTime,
  forceReleaseKey,
  createGate,
  isHeld,
  runUntilSettled,
  ConcurrencyCounter,
  startSimulation,
  sleep,
  createArray,
} from './apps.js';

function follow(locks: LockService) {
  const terms: (LockHandle | null)[] = [];
  const seen: string[] = [];
  const subscription = locks.leadership('jobs', { ttl: 900 }).subscribe({
    next: (handle) => [terms.push(handle), seen.push(handle ? 'leads' : 'null')],
    complete: () => seen.push('complete'),
  });
  return { terms, seen, subscription };
}

async function elect(options?: Parameters<typeof startSimulation>[0]) {
  const apps = await startSimulation(options);
  const [first, second] = [follow(apps.locks), await advanceTime(1).then(() => follow(apps.otherLocks))];
  await advanceTime(1);
  return { ...apps, first, second };
}

describe('leadership', () => {
  it("elects one app, which stays in office past the module's wait and maxHold", async () => {
    const { first, second, logs } = await elect({ maxHold: 100, wait: 100 });
    await advanceTime(15_000);
    expect([first.seen, second.seen, logs]).toEqual([['leads'], [], []]);
    expect(first.terms[0]).toMatchObject({ keys: ['leader:jobs'], signal: { aborted: false } });
  });

  it('campaigns only while subscribed, and checks its arguments at once', async () => {
    const { locks, faultyStore } = await startSimulation();
    locks.leadership('jobs');
    expect(faultyStore.sentOperations).toEqual([]);
    expect(() => locks.leadership('')).toThrow(LockUsageError);
    expect(() => locks.leadership('jobs', { ttl: 0 })).toThrow(/"ttl"/);
    await firstValueFrom(locks.leadership('jobs'));
    follow(locks).subscription.unsubscribe();
    await advanceTime(0);
    expect([await isHeld(locks, 'leader:jobs'), jest.getTimerCount()]).toEqual([false, 0]);
  });

  it('resigns on unsubscribe, and the successor has a higher token', async () => {
    const { first, second, countMapEntries } = await elect();
    first.subscription.unsubscribe();
    await advanceTime(1);
    expect([first.terms[0]?.signal.aborted, second.seen, countMapEntries()]).toEqual([true, ['leads'], 0]);
    expect(second.terms[0]?.fencingToken).toBeGreaterThan(first.terms[0]!.fencingToken);
  });

  it('emits null on a loss, and campaigns again', async () => {
    const { first, second, otherLocks } = await elect();
    await forceReleaseKey(otherLocks, 'leader:jobs');
    await advanceTime(5);
    expect([first.seen, second.seen]).toEqual([['leads', 'null'], ['leads']]);
    expect(first.terms[0]?.signal.reason).toBeInstanceOf(LockLostError);
    second.subscription.unsubscribe();
    await advanceTime(300);
    expect(first.seen).toEqual(['leads', 'null', 'leads']);
  });

  it('steps down in an outage before a successor leads, and outlasts it', async () => {
    const { first, second, faultyStore } = await elect();
    faultyStore.getFault = () => ({ fault: 'lose-request' });
    await advanceTime(850);
    expect([first.seen, second.seen]).toEqual([['leads', 'null'], []]);
    await advanceTime(10_000);
    expect(second.seen).toEqual(['leads']);
    second.subscription.unsubscribe();
    faultyStore.getFault = () => ({});
    await advanceTime(3_000);
    expect(first.seen).toEqual(['leads', 'null', 'leads']);
  });

  it('starts in an outage, and logs it once', async () => {
    const { locks, faultyStore, logs } = await startSimulation();
    faultyStore.getFault = () => ({ fault: 'refuse' });
    const { seen } = follow(locks);
    await advanceTime(5_000);
    faultyStore.getFault = () => ({});
    await advanceTime(300);
    expect([seen, logs.length]).toEqual([['leads'], 1]);
  });

  it('emits null and completes on shutdown, for leader, follower and latecomer', async () => {
    const { first, second, locks, close, otherApp } = await elect();
    await otherApp.close();
    await close();
    expect(first.seen).toEqual(['leads', 'null', 'complete']);
    for (const { seen } of [second, follow(locks)]) expect(seen).toEqual(['null', 'complete']);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('is shared by the subscribers of an app until the last one leaves', async () => {
    const { first, second, locks } = await elect();
    const late = follow(locks);
    expect(late.terms[0]).toBe(first.terms[0]);
    first.subscription.unsubscribe();
    await advanceTime(1_000);
    expect([late.seen, second.seen]).toEqual([['leads'], []]);
    late.subscription.unsubscribe();
    await advanceTime(1);
    expect(second.seen).toEqual(['leads']);
  });

  it('pauses when a subscriber gives the handle back, and tells no other that it leads', async () => {
    const { locks, faultyStore } = await startSimulation();
    locks.leadership('jobs').subscribe((handle) => handle?.release());
    const { seen } = follow(locks);
    await advanceTime(1_000);
    expect(seen).not.toContain('leads');
    expect(faultyStore.sentOperations.length).toBeLessThan(20);
  });

  it('keeps a subscriber outside the section that subscribed', async () => {
    const { locks } = await startSimulation();
    const listener = jest.fn(() => currentLock());
    await runUntilSettled(
      locks.withLock('a', async () => [locks.leadership('jobs').subscribe(listener), await sleep(10)]),
    );
    expect(listener.mock.results).toEqual([{ type: 'throw', value: expect.any(LockUsageError) }]);
  });
});

@Injectable()
class Jobs {
  @OnLeader('jobs', { ttl: 900 })
  async run<T>(work: () => T): Promise<Awaited<T> | undefined> {
    return await work();
  }
}

async function twoWorkers() {
  const apps = await startSimulation({ shutdownGrace: 10_000, maxHold: 100 }, [Jobs]);
  return { ...apps, leader: apps.module.get(Jobs), follower: apps.otherApp.module.get(Jobs) };
}

describe('@OnLeader', () => {
  it('runs on the leader alone, with the leadership as currentLock and no round trip', async () => {
    const { leader, follower, locks, faultyStore } = await twoWorkers();
    expect(await follower.run(currentLock)).toBeUndefined();
    const { fencingToken } = (await firstValueFrom(locks.leadership('jobs')))!;
    expect(await leader.run(currentLock)).toMatchObject({ keys: ['leader:jobs'], fencingToken });
    expect(faultyStore.sentOperations).toEqual(['acquire']);
  });

  it('runs calls side by side, and stays in office when one throws', async () => {
    const { leader } = await twoWorkers();
    const counter = new ConcurrencyCounter();
    await expect(leader.run(() => Promise.reject(new Error('failed')))).rejects.toThrow('failed');
    await runUntilSettled(Promise.all(createArray(3, () => leader.run(() => counter.runBody(500)))));
    expect(counter).toMatchObject({ runCount: 3, maxCount: 3 });
  });

  it('does not resign under a running call, and starts no new one', async () => {
    const { leader, follower, close } = await twoWorkers();
    const { open, opened } = createGate();
    const call = leader.run(() => opened.then(() => currentLock().signal.aborted));
    await advanceTime(1);
    const closed = close();
    await advanceTime(5_000);
    expect([await leader.run(() => 'ran'), await follower.run(() => 'ran')]).toEqual([undefined, undefined]);
    open();
    expect(await call).toBe(false);
    await closed;
    await advanceTime(1);
    expect(await follower.run(() => 'ran')).toBe('ran');
  });

  it('lets a running call make nested ones during shutdown', async () => {
    const { leader, close } = await twoWorkers();
    const call = leader.run(() => sleep(500).then(() => leader.run(() => 'ran')));
    await advanceTime(1);
    await runUntilSettled(close());
    expect(await call).toBe('ran');
  });

  it('tells a running call of the loss, and moves on to the successor', async () => {
    const { leader, follower, otherLocks } = await twoWorkers();
    const call = catchError(leader.run(() => waitUntilAborted(currentLock().signal)));
    await advanceTime(1);
    await forceReleaseKey(otherLocks, 'leader:jobs');
    expect(await runUntilSettled(call)).toBeInstanceOf(LockLostError);
    expect([await leader.run(() => 'ran'), await follower.run(() => 'ran')]).toEqual([undefined, 'ran']);
  });
});
