import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Locked, LockLostError, LockModule, type LockSettings, LockStoreError, MemoryLockStore } from 'nestjs-locked';
import { filter, map, tap } from 'rxjs';
import { Reporter } from '../../lib/core/contract/reporter.js';
import { recordEvents, startApp } from './app.js';

@Injectable()
class Orders {
  @Locked('order:<id>')
  async pay(id: string) {
    return id;
  }

  @Locked((id: string) => `order:${id}`)
  async refund(id: string) {
    return id;
  }
}

const start = (settings?: LockSettings) =>
  startApp({ imports: [LockModule.forRoot({ store: new MemoryLockStore(), ...settings })], providers: [Orders] });

afterEach(() => void jest.useRealTimers().restoreAllMocks());

describe('events$', () => {
  it('tells how long each call waited and held', async () => {
    const { locks } = await start();
    const events = recordEvents(locks);
    jest.useFakeTimers();
    const first = await locks.acquire('key', { name: 'first' });
    const calls = Promise.all([
      locks.tryAcquire('key', { name: 'impatient', wait: 100 }),
      locks.withLock('key', () => {}, { name: 'second' }),
    ]);
    await jest.advanceTimersByTimeAsync(300);
    await Promise.all([first.release(), calls]);

    const keys = ['key'];
    expect(events).toEqual([
      { type: 'acquired', keys, name: 'first', waitTime: 0, fencingToken: first.fencingToken },
      { type: 'busy', keys, name: 'impatient', waitTime: 100 },
      { type: 'released', keys, name: 'first', holdTime: 300 },
      { type: 'acquired', keys, name: 'second', waitTime: 300, fencingToken: expect.any(Number) },
      { type: 'released', keys, name: 'second', holdTime: 0 },
    ]);
    expect(events[2].keys).toBe(events[0].keys);
    expect(events[4].keys).not.toBe(events[0].keys);
  });

  it('names a call without its id', async () => {
    const { app, locks } = await start();
    const names: string[] = [];
    locks.events$.pipe(filter(({ type }) => type === 'acquired')).subscribe(({ name }) => names.push(name));
    await app.get(Orders).pay('1');
    await app.get(Orders).refund('2');
    await locks.withLock('order:3', () => {});
    expect(names).toEqual(['order:<id>', 'Orders.refund', 'unnamed']);
  });

  it('says nothing of re-entry, a cancelled wait or a ping', async () => {
    const { app, locks } = await start();
    const events = recordEvents(locks);
    await locks.withLock('order:1', () => app.get(Orders).pay('1'));
    await expect(locks.acquire('key', { signal: AbortSignal.abort('gone') })).rejects.toBe('gone');
    await locks.ping();
    expect(events.map(({ type }) => type)).toEqual(['acquired', 'released']);
  });

  it('ends a nested holding too when the lock that it re-entered is lost', async () => {
    const { locks } = await start();
    const events = recordEvents(locks);
    const evict = async () => locks.forceRelease('a', (await locks.inspect('a')).holders[0].owner);
    const inner = async () => {
      await evict();
      await new Promise((resolve) => setTimeout(resolve, 20));
    };
    const outer = locks.withLock('a', () => locks.withLock(['a', 'b'], inner, { name: 'inner' }));
    await expect(outer).rejects.toThrow(LockLostError);
    expect(events.filter(({ name }) => name === 'inner').map(({ type }) => type)).toEqual(['acquired', 'lost']);
  });

  it('builds no event for a call while nobody subscribes', async () => {
    const { locks } = await start();
    const emit = jest.spyOn(Reporter.prototype, 'emit');
    const takeAndMiss = () => locks.withLock('key', () => locks.tryAcquire('key'));
    await takeAndMiss();
    const subscription = locks.events$.subscribe();
    await takeAndMiss();
    subscription.unsubscribe();
    await takeAndMiss();
    expect(emit.mock.calls.map(([{ type }]) => type)).toEqual(['acquired', 'busy', 'released']);
  });

  it('completes after the last release of a closing app', async () => {
    const { app, locks } = await start();
    const heard: string[] = [];
    locks.events$.subscribe({ next: ({ type }) => heard.push(type), complete: () => heard.push('complete') });
    const lock = await locks.acquire('key');
    await Promise.all([app.close(), lock.release()]);
    expect(heard).toEqual(['acquired', 'released', 'complete']);
  });
});

describe('a subscriber that fails', () => {
  const fail = () => {
    throw new Error('Oops');
  };

  it.each<[string, (events$: Awaited<ReturnType<typeof start>>['locks']['events$']) => unknown]>([
    ['in its callback', (events$) => events$.subscribe(fail)],
    ['in an observer', (events$) => events$.subscribe({ next: fail })],
    ['asynchronously', (events$) => events$.subscribe(async () => fail())],
    ['inside a pipe', (events$) => events$.pipe(tap(fail)).subscribe()],
    ['behind two pipes', (events$) => events$.pipe(map(String)).pipe(map(String)).subscribe(fail)],
    ['in its error callback', (events$) => events$.pipe(map(fail)).subscribe({ error: fail })],
  ])('%s is logged once, and disturbs no lock and no other subscriber', async (_where, subscribe) => {
    const { locks, logs } = await start();
    jest.useFakeTimers();
    subscribe(locks.events$);
    const events = recordEvents(locks);
    for (const round of [1, 2]) expect(await locks.withLock('key', () => round)).toBe(round);
    // RxJS would throw the error again from a timer.
    jest.runAllTimers();
    expect(events).toHaveLength(4);
    expect(logs).toEqual({ errors: [], warnings: [expect.stringContaining('Oops')] });
  });
});

describe('the log', () => {
  it('has no word of a skip, a busy lock or an error of the body', async () => {
    const { locks, logs } = await start();
    await locks.withLock('key', async () => {
      await locks.withLock('key', () => {}, { onBusy: 'skip', reentrant: false });
      await expect(locks.acquire('key', { wait: 0 })).rejects.toThrow('busy');
    });
    await expect(locks.withLock('key', () => Promise.reject(new Error('Own')))).rejects.toThrow('Own');
    expect(logs).toEqual({ errors: [], warnings: [] });
  });

  it('has a loss once, however many keys went, and the loss stands in for the release', async () => {
    const { locks, logs } = await start();
    const events = recordEvents(locks);
    jest.useFakeTimers();
    const lock = await locks.acquire(['a', 'b'], { maxHold: 50 });
    await jest.advanceTimersByTimeAsync(60_000);
    await lock.release();
    expect(logs.errors).toEqual(['The lock "a", "b" was lost: it was held past its maxHold of 50 ms.']);
    expect(events).toMatchObject([{ type: 'acquired' }, { type: 'lost', holdTime: 50, error: lock.signal.reason }]);
  });

  it('has each outage once, while the events have every failure', async () => {
    let down = false;
    const memory = new MemoryLockStore();
    const connect: typeof memory.connect = (context) => {
      const link = memory.connect(context);
      // While it is down, requests go unanswered.
      return {
        ...link,
        createClaim(request) {
          const claim = link.createClaim(request);
          return {
            ...claim,
            acquire: (...args) => (down ? new Promise(() => {}) : claim.acquire(...args)),
            renew: (...args) => (down ? new Promise(() => {}) : claim.renew(...args)),
          };
        },
      };
    };
    const { locks, logs } = await startApp({ imports: [LockModule.forRoot({ store: { connect } })] });
    const events = recordEvents(locks);
    jest.useFakeTimers();
    const held = await locks.acquire('held');

    for (const outage of [1, 2]) {
      down = true;
      const calls = Promise.allSettled(['a', 'b', 'c'].map((key) => locks.acquire(key)));
      await jest.advanceTimersByTimeAsync(15_000);
      expect(await calls).toEqual(Array(3).fill({ status: 'rejected', reason: expect.any(LockStoreError) }));
      down = false;
      await jest.advanceTimersByTimeAsync(15_000);
      expect(logs.errors).toEqual(Array(outage).fill(expect.stringContaining('The lock store failed')));
    }
    await held.release();

    const failures = events.filter((event) => event.type === 'store-error');
    expect(failures.filter(({ waitTime }) => waitTime === 2_000)).toHaveLength(6);
    expect(failures.filter(({ keys, waitTime }) => keys[0] === 'held' && !waitTime).length).toBeGreaterThan(2);
  });

  it('has a usage error once, since Nest logs no HttpException', async () => {
    const { app, logs } = await start();
    for (let call = 0; call < 3; call++) await expect(app.get(Orders).pay('')).rejects.toThrow('<id>');
    expect(logs).toEqual({ errors: [], warnings: [expect.stringContaining('Orders.pay')] });
  });
});
