import { types } from 'node:util';
import { Inject, Injectable } from '@nestjs/common';
import type { Observable, ObservedValueOf } from 'rxjs';
import type { LockEvent } from './core/contract/events.js';
import type { LockKeys } from './core/contract/keys.js';
import type { LockManager } from './core/manager/lock-manager.js';
import type { LockRequest } from './core/contract/lock-request.js';
import {
  CALL_RULES,
  validateCallOptions,
  type Fallback,
  type LeadershipOptions,
  type LockOptions,
  type ResumeOptions,
} from './core/contract/options.js';
import type { LockHandle } from './core/contract/lock-handle.js';
import type { HeldLock } from './core/context/held-lock.js';
import { runUserScope, type LockScope } from './core/context/scope.js';
import { resumeLock } from './core/manager/transfer.js';
import type { LockState } from './core/contract/store.js';
import { bindInstance, LOCK_MANAGER } from './decorators/binding.js';
import { LockUsageError } from './errors.js';

/** Options of a call that never skips. */
export type WaitingLockOptions = LockOptions & { onBusy?: 'throw' };

/** What `withLock` gives for a body that returns `Result`. `Skipped` is what a busy lock may add. */
export type LockedResult<Result, Skipped = never> = [Result] extends [never]
  ? Promise<Skipped>
  : 0 extends 1 & Result
    ? Promise<Result>
    : [Result] extends [Observable<infer Value>]
      ? Observable<Value | Skipped>
      : Promise<Awaited<Result> | Skipped>;

class ServiceRequest implements LockRequest {
  constructor(
    readonly callSite: string,
    private readonly keys: LockKeys,
    readonly options: LockOptions | undefined,
    readonly runBody?: (lock: LockHandle) => unknown,
  ) {}

  getKeys(): LockKeys {
    return this.keys;
  }
}

/** Takes locks from code, and shows what they do. */
@Injectable()
export class LockService {
  readonly #manager: LockManager;

  constructor(@Inject(LOCK_MANAGER) manager: LockManager) {
    this.#manager = manager;
  }

  /** What happens to this app's locks. It costs nothing without a subscriber, and a subscriber's error is only logged. */
  get events$(): Observable<LockEvent> {
    return this.#manager.runtime.reporter.events$;
  }

  /**
   * Runs `body` under a lock on the keys, and returns its result. Calls that the body awaits can re-enter the lock.
   *
   * @example
   * await locks.withLock([`account:${from}`, `account:${to}`], () => move(from, to), { wait: 2_000 });
   */
  withLock<Result>(
    keys: LockKeys,
    body: (lock: LockHandle) => Result,
    options?: WaitingLockOptions,
  ): LockedResult<Result>;
  /** With a function as `onBusy`, it returns that function's result instead of running the body when the lock is busy. */
  withLock<Result, FallbackResult>(
    keys: LockKeys,
    body: (lock: LockHandle) => Result,
    options: Omit<LockOptions, 'onBusy'> & { onBusy: Fallback<FallbackResult> },
  ): LockedResult<
    Result,
    FallbackResult extends Observable<unknown> ? ObservedValueOf<FallbackResult> : Awaited<FallbackResult>
  >;
  /** With `onBusy: 'skip'`, it returns `undefined` instead of running the body when the lock is busy. */
  withLock<Result>(
    keys: LockKeys,
    body: (lock: LockHandle) => Result,
    options?: LockOptions,
  ): LockedResult<Result, undefined>;
  withLock(keys: LockKeys, body: (lock: LockHandle) => unknown, options?: LockOptions): unknown {
    if (typeof body !== 'function')
      return this.#rejectUsage('withLock: the second argument must be the function to run.');
    const request = new ServiceRequest('withLock', keys, options, body);
    return this.#manager.run(types.isAsyncFunction(body) ? 'promise' : 'unknown', request);
  }

  /** Takes a lock that you release yourself. It re-enters no section, and calls re-enter it only through `reenter`. */
  async acquire(keys: LockKeys, options?: WaitingLockOptions): Promise<LockHandle> {
    if ((options?.onBusy ?? 'throw') !== 'throw') {
      return this.#rejectUsage(
        `acquire: any onBusy but 'throw' would leave no handle to give. Call tryAcquire instead.`,
      );
    }
    return ((await this.#acquireLock('acquire', keys, options)) as HeldLock).handle;
  }

  /** Like `acquire`, but it returns `null` when the lock is busy, and `wait` defaults to 0. */
  async tryAcquire(keys: LockKeys, options?: LockOptions): Promise<LockHandle | null> {
    validateCallOptions(options, CALL_RULES, 'tryAcquire');
    if ((options?.onBusy ?? 'skip') !== 'skip') {
      return this.#rejectUsage(
        `tryAcquire: a busy lock gives null, so remove "onBusy". To get an error, call acquire.`,
      );
    }
    return (await this.#acquireLock('tryAcquire', keys, { ...options, onBusy: 'skip' }))?.handle ?? null;
  }

  /**
   * Takes over the lock that `LockHandle.transfer` gave a ticket for, with a new fencing token. Only one resume of a
   * ticket wins. Any other, or one that comes too late, gets a `LockLostError`.
   */
  async resume(ticket: string, options?: ResumeOptions): Promise<LockHandle> {
    return (await this.#reportErrors(resumeLock(this.#manager, this.#manager.shutdown, ticket, options))).handle;
  }

  /**
   * Keeps every lock that is taken inside `work` until `work` settles. Calls that `work` awaits re-enter those locks.
   * Put it around a transaction on a driver that is not observed, or one in which a repeated call does not re-enter.
   *
   * @example
   * await locks.scope(async (scope) => {
   *   await client.query('BEGIN');
   *   await wallet.credit(client, id);
   *   scope.assertHeld();
   *   await client.query('COMMIT');
   * });
   */
  scope<Result>(work: (scope: LockScope) => Result): Promise<Awaited<Result>> {
    return typeof work === 'function'
      ? runUserScope(work)
      : this.#rejectUsage('scope: the argument must be the function to run.');
  }

  /**
   * Takes part in the election for the key `leader:<name>` while subscribed. It emits the handle on election and `null` on loss, and then
   * takes part again. Unsubscribing resigns. On shutdown it emits `null` and completes.
   */
  leadership(name: string, options?: LeadershipOptions): Observable<LockHandle | null> {
    return this.#manager.election.observe(name, options);
  }

  /** Who holds the key, and how many wait: every caller of this process, and those at the front in the others. */
  inspect(key: string): Promise<LockState> {
    return this.#reportErrors(this.#manager.inspector.inspect(key));
  }

  /** The held keys that start with `prefix`, read page by page. It is no snapshot. */
  list(prefix: string = ''): AsyncIterable<string> {
    return this.#manager.inspector.list(prefix);
  }

  /**
   * Takes the key from an owner that `inspect` showed, and returns whether that owner held it. The holder learns of the
   * loss, but may overlap the next one until then.
   */
  forceRelease(key: string, owner: string): Promise<boolean> {
    return this.#reportErrors(this.#manager.inspector.forceRelease(key, owner));
  }

  /** Resolves when the store can grant locks, and rejects with a `LockStoreError` when it cannot. */
  ping(): Promise<void> {
    return this.#reportErrors(this.#manager.inspector.ping());
  }

  /** Lets the decorated methods of an object that Nest did not build, or of a class, lock through this app. */
  bind<Instance extends object>(instance: Instance): Instance {
    bindInstance(instance, this.#manager);
    return instance;
  }

  #acquireLock(callSite: string, keys: LockKeys, options?: LockOptions): Promise<HeldLock | undefined> {
    if (options?.reentrant) {
      return this.#rejectUsage(
        `${callSite}: a handle never re-enters a section, so remove "reentrant". Call withLock to re-enter.`,
      );
    }
    return this.#manager.acquire(new ServiceRequest(callSite, keys, options));
  }

  #rejectUsage(message: string): Promise<never> {
    return this.#reportErrors(Promise.reject(new LockUsageError(message)));
  }

  #reportErrors<T>(operation: Promise<T>): Promise<T> {
    return operation.catch((error: unknown) => Promise.reject(this.#manager.runtime.reporter.reportError(error)));
  }
}
