// Who may re-enter: only a call that the holder is waiting for.
import { AsyncResource } from 'node:async_hooks';
import { EventEmitter } from 'node:events';
import { currentLock, Locked, LockLostError, LockReentryError, type LockService } from 'nestjs-locked';
import pLimit from 'p-limit';
import { concatMap, defer, from, lastValueFrom, type Observable, of, Subject, tap, timer } from 'rxjs';
import {
  catchError,
  advanceTime,
  forceReleaseKey,
  runUntilSettled,
  startSimulation,
  sleep,
  createArray,
} from './apps.js';

const token = async () => currentLock().fencingToken;

class Wallet {
  balance = 0;

  /** Loses an update if anything else credits between its read and its write. */
  @Locked('wallet')
  async credit(meanwhile: () => unknown = () => {}) {
    const { balance } = this;
    meanwhile();
    await sleep(5);
    this.balance = balance + 1;
  }

  @Locked('wallet')
  creditLazily(meanwhile: () => unknown = () => {}): Observable<unknown> {
    const { balance } = this;
    return of(0).pipe(
      tap(meanwhile),
      concatMap(() => timer(5)),
      tap(() => (this.balance = balance + 1)),
    );
  }

  @Locked('wallet')
  async outer(work: () => unknown) {
    return work();
  }

  @Locked('wallet', { onBusy: 'skip' })
  async skipping(): Promise<string | undefined> {
    return 'ran';
  }

  @Locked('wallet')
  stream(work: () => Observable<unknown>): Observable<unknown> {
    return work();
  }
}

async function openWallet(settings?: Parameters<typeof startSimulation>[0]) {
  const app = await startSimulation(settings);
  return { ...app, wallet: app.locks.bind(new Wallet()) };
}

describe('a call that its holder does not await', () => {
  const emitTo = (listener: () => unknown) => new EventEmitter().on('credited', listener).emit('credited');
  const dispatchTo = (listener: () => unknown) => {
    const target = new EventTarget();
    target.addEventListener('credited', listener);
    target.dispatchEvent(new Event('credited'));
  };
  const publishTo = (listener: () => unknown) => {
    const bus = new Subject<void>();
    bus.subscribe(listener);
    bus.next();
  };

  describe.each<[string, (wallet: Wallet, meanwhile: () => unknown) => Promise<unknown>]>([
    ['an async method', (wallet, meanwhile) => wallet.credit(meanwhile)],
    ['an Observable', (wallet, meanwhile) => lastValueFrom(wallet.creditLazily(meanwhile))],
  ])('inside %s', (_, credit) => {
    it.each<[string, (wallet: Wallet) => unknown]>([
      ['void', (wallet) => void wallet.credit()],
      ['a catch', (wallet) => wallet.credit().catch(() => {})],
      // Unlike a real timer, a fake one does not keep the async context by itself.
      [
        'a timer',
        (wallet) =>
          setTimeout(
            AsyncResource.bind(() => wallet.credit()),
            1,
          ),
      ],
      ['a listener', (wallet) => emitTo(async () => await wallet.credit())],
      ['RxJS', (wallet) => void lastValueFrom(from(wallet.credit()))],
      ['lastValueFrom', (wallet) => void lastValueFrom(wallet.creditLazily())],
      ['forEach', (wallet) => void wallet.creditLazily().forEach(() => {})],
      [
        'a helper that reads an Observable',
        (wallet) => void (async () => await lastValueFrom(wallet.creditLazily()))(),
      ],
      ['a subscription', (wallet) => wallet.creditLazily().subscribe()],
      ['a listener that reads an Observable', (wallet) => emitTo(() => lastValueFrom(wallet.creditLazily()))],
      ['an EventTarget that reads an Observable', (wallet) => dispatchTo(() => lastValueFrom(wallet.creditLazily()))],
      ['a subscriber that reads an Observable', (wallet) => publishTo(() => lastValueFrom(wallet.creditLazily()))],
    ])('queues, when it is made through %s', async (_, detach) => {
      const { wallet } = await openWallet();
      for (let round = 0; round < 10; round++) await runUntilSettled(credit(wallet, () => detach(wallet)));
      await advanceTime(1_000);
      expect(wallet.balance).toBe(20);
    });
  });

  it('is skipped once the holder has gone on without it', async () => {
    const { wallet } = await openWallet();
    let skipped!: Promise<unknown>;
    await runUntilSettled(wallet.credit(() => (skipped = wallet.skipping())));
    expect(await runUntilSettled(skipped)).toBeUndefined();
  });
});

describe('a branch whose holder has gone on while it waited for the branch mutex', () => {
  const decline = () => sleep(5).then(() => Promise.reject(new Error('declined')));

  it.each<[string, string[]]>([
    ['in its body', ['wallet']],
    ['with a key of its own to release', ['wallet', 'x']],
    ['on a key that is busy', ['taken', 'wallet']],
  ])('queues, when the branch before it failed %s', async (_, keys) => {
    const { wallet, locks, faultyStore, otherLocks } = await openWallet();
    faultyStore.getFault = () => ({ requestDelayMs: 1, responseDelayMs: 1 });
    faultyStore.inspectDelayMs = 2;
    await otherLocks.acquire('taken');
    const compensate = async () => {
      const { balance } = wallet;
      await sleep(20);
      wallet.balance = balance + 1;
    };
    const branches = () => [locks.withLock(keys, decline, { wait: 50 }), wallet.credit(), wallet.credit()];
    await runUntilSettled(wallet.outer(() => Promise.all(branches()).catch(compensate)));
    await advanceTime(100);
    expect(wallet.balance).toBe(3);
  });
});

describe('a call that its holder awaits', () => {
  type Call = () => Promise<number>;

  it.each<[string, (call: Call) => Promise<unknown>]>([
    ['a then chain', (call) => sleep(1).then(call).finally(String)],
    ['Promise.all', async (call) => (await Promise.all([call(), sleep(1)]))[0]],
    ['Promise.race', (call) => Promise.race([call(), sleep(100)])],
    ['Promise.allSettled', async (call) => ((await Promise.allSettled([call()]))[0] as { value: number }).value],
    [
      '200 async functions',
      (call) => createArray(200, () => 0).reduce<Call>((inner) => async () => await inner(), call)(),
    ],
    [
      'a promise that it awaits only later',
      async (call) => {
        const early = call();
        await sleep(50);
        return early;
      },
    ],
  ])('re-enters through %s', async (_, through) => {
    const { locks } = await startSimulation();
    const section = locks.withLock(
      'a',
      async () => (await through(() => locks.withLock('a', token))) === (await token()),
    );
    expect(await runUntilSettled(section)).toBe(true);
  });

  it.each<[string, (wallet: Wallet) => Observable<unknown>]>([
    ['an Observable', (wallet) => wallet.creditLazily()],
    ['a promise', (wallet) => from(wallet.credit())],
    ['a later promise', (wallet) => from(sleep(5)).pipe(concatMap(() => wallet.credit()))],
    [
      'a later Observable',
      (wallet) => from(sleep(5)).pipe(concatMap(() => wallet.stream(() => defer(() => wallet.credit())))),
    ],
  ])('re-enters an Observable section that %s flows into', async (_, source) => {
    const { wallet, faultyStore } = await openWallet();
    await runUntilSettled(lastValueFrom(wallet.stream(() => source(wallet))));
    expect([wallet.balance, faultyStore.sentOperations]).toEqual([1, ['acquire', 'release']]);
  });

  it('re-enters across a decorator that was compiled without await', async () => {
    const callbackStyle: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
      const method = descriptor.value;
      descriptor.value = function (this: unknown) {
        return new Promise((resolve, reject) => method.call(this).then((value: unknown) => resolve(value), reject));
      };
    };
    class Payments extends Wallet {
      @Locked('wallet')
      @callbackStyle
      async pay() {
        await this.credit(() => void this.credit());
        void this.credit();
        const { balance } = this;
        await sleep(20);
        this.balance = balance + 1;
      }
    }
    const payments = (await startSimulation()).locks.bind(new Payments());
    expect(await runUntilSettled(payments.pay())).toBeUndefined();
    await advanceTime(100);
    expect(payments.balance).toBe(4);
  });

  it("neither depends on nor changes the app's stack settings, and leaves no mark in its errors", async () => {
    const { locks } = await startSimulation();
    const { stackTraceLimit, prepareStackTrace } = Error;
    const own = () => 'formatted';
    Object.assign(Error, { stackTraceLimit: 0, prepareStackTrace: own });
    try {
      await locks.withLock('a', () => locks.withLock('a', token, { wait: 0 }));
      expect([Error.stackTraceLimit, Error.prepareStackTrace]).toEqual([0, own]);
    } finally {
      Object.assign(Error, { stackTraceLimit, prepareStackTrace });
    }
    const stack = await locks.withLock('a', async () => (await locks.withLock('a', token)) && new Error().stack);
    expect(stack).toMatch(/Object\.runLocked/);
  });
});

describe('a call whose awaiter is hidden', () => {
  const hidden = <T>(call: () => Promise<T>) => pLimit(1)(() => sleep(1).then(call));

  it.each(['credit', 'skipping'] as const)('fails with both methods and the remedy: %s', async (method) => {
    const { wallet } = await openWallet();
    const error = await runUntilSettled(wallet.outer(() => hidden(() => wallet[method]() as Promise<unknown>)));
    expect(error).toBeInstanceOf(LockReentryError);
    expect(String(error)).toMatch(new RegExp(`Wallet.${method} .* Wallet.outer.*lock.reenter`));
  });

  it('is logged if it would wait for ever', async () => {
    const { locks, logs } = await startSimulation();
    void catchError(locks.withLock('a', () => hidden(() => locks.withLock('a', token, { wait: Infinity }))));
    await advanceTime(10_000);
    expect(logs).toEqual([expect.stringContaining('lock.reenter')]);
  });

  it('re-enters through lock.reenter, excluding the other branches', async () => {
    const { wallet, faultyStore } = await openWallet();
    const branches = () => {
      const lock = currentLock();
      return Promise.all(createArray(5, () => hidden(() => lock.reenter(() => wallet.credit()))));
    };
    await runUntilSettled(wallet.outer(branches));
    expect([wallet.balance, faultyStore.sentOperations]).toEqual([5, ['acquire', 'release']]);
  });
});

describe('lock.reenter', () => {
  const inner = (locks: LockService) => locks.withLock('a', token, { wait: 0 });

  it("re-enters a handle from acquire, and returns the function's result in its own form", async () => {
    const { locks } = await startSimulation();
    await using lock = await locks.acquire('a');
    expect(lock.reenter(currentLock)).toBe(lock);
    expect(await lock.reenter(() => inner(locks))).toBe(lock.fencingToken);
    expect(await lastValueFrom(lock.reenter(() => defer(() => inner(locks))))).toBe(lock.fencingToken);
    expect(await isStillHeld(locks)).toBe(true);
  });

  it('does not admit a call that the function does not await', async () => {
    const { wallet, locks } = await openWallet();
    const lock = await locks.acquire('wallet');
    await runUntilSettled(lock.reenter(async () => [void wallet.credit(), await sleep(100)]));
    expect(wallet.balance).toBe(0);
    await lock.release();
    await advanceTime(10);
    expect(wallet.balance).toBe(1);
  });

  it('runs nothing on a lock that is lost or released', async () => {
    const { locks, otherLocks } = await startSimulation();
    const [lost, released] = [await locks.acquire('a'), await locks.acquire('b')];
    await Promise.all([forceReleaseKey(otherLocks, 'a'), released.release()]);
    await advanceTime(5);
    await expect(lost.reenter(async () => 'ran')).rejects.toThrow(LockLostError);
    expect(() => released.reenter(() => 'ran')).toThrow(LockLostError);
  });

  const isStillHeld = async (locks: LockService) => (await locks.tryAcquire('a')) === null;
});
