import {
  LockBusyError,
  type LockHandle,
  LockLostError,
  LockUsageError,
  Locked,
  currentLock,
  type LockService,
  type LockedOptions,
} from 'nestjs-locked';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  NEVER,
  Observable,
  Subject,
  TimeoutError,
  defer,
  firstValueFrom,
  lastValueFrom,
  map,
  of,
  retry,
  startWith,
  throwError,
  timeout,
  toArray,
} from 'rxjs';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { waitForWaiters } from '../support/apps.js';
import { createGate, isHeld, keys, startApp, usageError } from './apps.js';

let locks: LockService;
beforeEach(async () => ({ locks } = await startApp()));

const held = () => isHeld(locks, 'key');
const untilFree = () => waitUntil(async () => !(await held()));
const all = (source: Observable<unknown>) => lastValueFrom(source.pipe(toArray()));

/** The same lock on methods that declare their results in different ways. */
function methods(options?: LockedOptions) {
  class Work {
    @Locked('key', options) annotated(work: () => Observable<unknown>): Observable<unknown> {
      return work();
    }
    @Locked('key', options) unannotated<T extends PromiseLike<unknown> | Observable<unknown>>(work: () => T) {
      return work();
    }
    @Locked('key', options) async async<T>(work: () => T) {
      return work();
    }
  }
  return locks.bind(new Work());
}

/** What `@nestjs/observe` does to the result of every provider's method. */
function traced(result: unknown) {
  const fail = (error: unknown) => Promise.reject(error);
  return (result instanceof Promise ? result.then((value) => value).catch(fail) : result) as Observable<unknown>;
}

type Stream = (work: () => Observable<unknown>, options?: LockedOptions) => Observable<unknown>;

describe.each<[string, Stream]>([
  ['an annotated method', (work, options) => methods(options).annotated(work)],
  ['an unannotated method', (work, options) => methods(options).unannotated(work)],
  ['withLock', (work, options) => locks.withLock('key', work, options) as Observable<unknown>],
  ['withLock under a tracing wrapper', (work, options) => traced(locks.withLock('key', work, options))],
])('an Observable from %s', (_, stream) => {
  it('holds the lock from subscribe to complete, which comes after the release', async () => {
    const source = new Subject<number>();
    const values = all(stream(() => source));
    await waitUntil(() => source.observed);
    source.next(1);
    expect(await held()).toBe(true);
    source.next(2);
    source.complete();
    expect(await values).toEqual([1, 2]);
    expect(await held()).toBe(false);
  });

  it('is subscribed to inside the section', async () => {
    expect(await all(stream(() => defer(() => sleep(1)).pipe(map(keys))))).toEqual([['key']]);
  });

  it('passes on its own error, thrown or emitted, and frees the key', async () => {
    const error = new Error('own');
    const thrower = () => {
      throw error;
    };
    for (const work of [thrower, () => throwError(() => error)]) {
      await expect(all(stream(work))).rejects.toBe(error);
      expect(await held()).toBe(false);
    }
  });

  it('stays locked to its end when only its first value is read', async () => {
    const source = new Subject<number>();
    let signal!: AbortSignal;
    const first = firstValueFrom(stream(() => (({ signal } = currentLock()), source)));
    await waitUntil(() => source.observed);
    source.next(1);
    expect(await first).toBe(1);
    await sleep(30);
    expect([signal.aborted, source.observed, await held()]).toEqual([true, true, true]);
    source.complete();
    await untilFree();
  });

  it('stays locked to the end of a promise inside when timeout() cuts it', async () => {
    const work = createGate();
    const slow = stream(() => defer(() => work.opened).pipe(startWith('begun')));
    await expect(all(slow.pipe(timeout({ first: 20_000, each: 20 })))).rejects.toBeInstanceOf(TimeoutError);
    await sleep(30);
    expect(await held()).toBe(true);
    work.open();
    await untilFree();
  });

  it('is torn down and freed one ttl after unsubscribing if it never ends', async () => {
    const source = new Subject();
    const subscription = stream(() => source, { ttl: 1_000 }).subscribe();
    await waitUntil(() => source.observed);
    const started = performance.now();
    subscription.unsubscribe();
    await untilFree();
    expect(performance.now() - started).toBeGreaterThan(900);
    expect(source.observed).toBe(false);
  });

  it('never runs if it is unsubscribed from while it waits', async () => {
    const holder = await locks.acquire('key');
    let runs = 0;
    const subscription = stream(() => of(runs++)).subscribe();
    await waitForWaiters(locks, 'key');
    subscription.unsubscribe();
    await holder.release();
    expect(await locks.withLock('key', async () => runs)).toBe(0);
  });

  it('locks afresh for each retry()', async () => {
    const tokens: number[] = [];
    const attempt = defer(() => (tokens.push(currentLock().fencingToken) < 3 ? throwError(() => 'again') : of('done')));
    expect(await all(stream(() => attempt).pipe(retry(2)))).toEqual(['done']);
    expect(new Set(tokens).size).toBe(3);
  });

  it('fails when the key is busy, or emits undefined with skip', async () => {
    const holder = await locks.acquire('key');
    await expect(all(stream(() => of(1), { wait: 0 }))).rejects.toBeInstanceOf(LockBusyError);
    expect(await all(stream(() => of(1), { onBusy: 'skip' }))).toEqual([undefined]);
    await holder.release();
  });

  it('ends in LockLostError when its lock is lost', async () => {
    let signal: AbortSignal | undefined;
    const source = new Subject();
    const outcome = all(stream(() => (({ signal } = currentLock()), source), { ttl: 600 })).catch((error) => error);
    await waitUntil(() => source.observed);
    await locks.forceRelease('key', (await locks.inspect('key')).holders[0].owner);
    await waitUntil(() => signal?.aborted);
    source.complete();
    expect(await outcome).toBeInstanceOf(LockLostError);
  });

  it('re-enters the lock of the section that subscribes, through lock.reenter', async () => {
    const read = (lock: LockHandle) => all(lock.reenter(() => stream(() => of(1), { wait: 0 })));
    expect(await locks.withLock('key', read)).toEqual([1]);
  });

  it("does not let its subscriber's callbacks re-enter", async () => {
    const source = new Subject();
    const nested = new Promise((resolve) => {
      const work = () => new Observable((subscriber) => (subscriber.next(1), source.subscribe(subscriber)));
      stream(work).subscribe(() => resolve(locks.withLock('key', async () => 'ran', { onBusy: 'skip' })));
    });
    expect(await nested).toBeUndefined();
    source.complete();
  });
});

describe('an annotated Observable', () => {
  it('does nothing until it is subscribed to, then calls the method for each subscriber', async () => {
    let runs = 0;
    const stream = methods().annotated(() => of(++runs));
    await sleep(20);
    expect([runs, await held()]).toEqual([0, false]);
    expect(await Promise.all([all(stream), all(stream)])).toEqual([[1], [2]]);
  });

  it('reports a usage error as an error notification', async () => {
    const { annotated } = methods();
    const stream = annotated(() => NEVER);
    await expect(all(stream)).rejects.toBeInstanceOf(LockUsageError);
  });
});

describe('an Observable that an async method resolves with', () => {
  it('runs under the lock once it is subscribed to', async () => {
    const source = new Subject<number>();
    const values = all(await methods().async(() => source.pipe(map((value) => value * 2))));
    await waitUntil(() => source.observed);
    expect(await held()).toBe(true);
    source.next(1);
    source.complete();
    expect(await values).toEqual([2]);
    expect(await held()).toBe(false);
  });
});

type Call = (work: () => unknown) => PromiseLike<unknown>;

describe.each<[string, Call]>([
  ['an unannotated method', (work) => methods().unannotated(work as () => PromiseLike<unknown>)],
  ['an async method', (work) => methods().async(work)],
  ['withLock', (work) => locks.withLock('key', work as () => PromiseLike<unknown>)],
])('%s', (_, call) => {
  it('runs a lazy thenable once, inside the lock', async () => {
    let runs = 0;
    const query = {
      then(resolve: (value: unknown) => void) {
        runs++;
        const inside = keys();
        void sleep(20).then(async () => resolve([inside, await held()]));
      },
    };
    const result = call(() => query);
    expect(await result).toEqual([['key'], true]);
    await result;
    expect([runs, await held()]).toEqual([1, false]);
  });

  it('runs without being awaited', async () => {
    let runs = 0;
    void call(async () => runs++);
    expect(await waitUntil(() => runs)).toBe(1);
  });

  it('refuses a generator as its result, and frees the key', async () => {
    function* sync() {
      yield 1;
    }
    async function* async() {
      yield 1;
    }
    for (const work of [sync, async]) {
      expect(await usageError(() => call(work))).toMatch(/generator/i);
      expect(await held()).toBe(false);
    }
  });
});
