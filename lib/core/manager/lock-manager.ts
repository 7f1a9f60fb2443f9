import { isObservable } from 'rxjs';
import { LockStoreError, LockUsageError } from '../../errors.js';
import { TimerQueue } from '../../util/timer-queue.js';
import { HeldLock } from '../context/held-lock.js';
import { addCallHint } from '../context/hints.js';
import { assignScope, endLock, getScope } from '../context/scope.js';
import { getCurrentSection, Section } from '../context/section.js';
import { normalizeKeys } from '../contract/keys.js';
import type { LockRequest, ResultKind } from '../contract/lock-request.js';
import {
  CALL_RULES,
  type LockOptions,
  type LockSettings,
  type ResolvedOptions,
  resolveOptions,
  resolveSettings,
  validateCallOptions,
} from '../contract/options.js';
import type { Reporter } from '../contract/reporter.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { LockStore } from '../contract/store.js';
import { LeasePool } from '../lease/lease-pool.js';
import { MIN_RESPONSE_TIMEOUT_MS } from '../lease/wait-deadline.js';
import type { BusyKey, WaitResult } from '../lease/waiter.js';
import type { AwaitEvidence } from '../reentry/holder-finder.js';
import { NestedAcquisition } from '../reentry/nested-acquisition.js';
import { supportsAsyncStackTraces } from '../reentry/stack-inspection.js';
import { mayBeInTransaction } from '../reentry/transaction-context.js';
import { acquireKeys } from './acquire-keys.js';
import { createBusyError } from './busy-error.js';
import { type CallSubscription, createCallResult, type StartCall } from './call-result.js';
import { Handle } from './handle.js';
import { LeaderElection } from './leader-election.js';
import type { LockRunner, ManagedRequest } from './lock-runner.js';
import { runObservableSection } from './observable-section.js';
import { Shutdown } from './shutdown.js';
import { StoreInspector } from './store-inspector.js';

/**
 * Runs one locked call, from its keys to its release. It is not a method, because its receiver is the section's marker,
 * by which nested calls detect that this function awaits them.
 */
async function runLocked(
  this: object,
  manager: LockManager,
  request: ManagedRequest,
  subscription?: CallSubscription,
): Promise<unknown> {
  // 1. Validate the keys and options.
  const parentSection = getCurrentSection();
  const lock = manager.createLock(request, parentSection);
  if (subscription) subscription.lock = lock;

  // 2. Re-enter the keys of the sections that await this call, and queue for the others.
  let busyKey: BusyKey | undefined;
  try {
    const wait = manager.acquireKeys(lock, parentSection, subscription);
    addCallHint(lock);
    busyKey = await wait;
    if (!busyKey) lock.start();
  } catch (error) {
    throw manager.handleFailure(lock, error);
  }
  if (busyKey) return await manager.handleBusyKey(lock, busyKey, parentSection);
  if (parentSection) getScope(lock)?.addLock(lock);
  if (!request.runBody) return lock;

  // 3. Run the body, while the watchdog of each lease renews it.
  const section = new Section(this, parentSection, lock);
  let result: unknown;
  try {
    result = section.run(runBody, lock);
    if (result instanceof Promise) result = await result;
    if (isObservable(result)) {
      return runObservableSection(result, section, lock, subscription, manager.createStarter(request));
    }
    if (isLazyIterable(result)) throw createLazyIterableError(lock);
  } catch (error) {
    section.end();
    await endLock(lock);
    throw error;
  }

  // 4. Release the lock, or leave it to the enclosing transaction. An error of the body has taken precedence above.
  section.end();
  await endLock(lock);
  if (lock.lossError) throw lock.createResultError(result);
  return result;
}

/** The locks of one app. It connects the layers of the core, and implements the steps of `runLocked`. */
export class LockManager implements LockRunner {
  readonly runtime: LockRuntime;
  readonly pool: LeasePool;
  readonly shutdown: Shutdown;
  readonly election = new LeaderElection(this);
  readonly inspector = new StoreInspector(this);
  private readonly defaultOptions: ResolvedOptions;
  /** Frozen options, such as a decorator's, are validated once. */
  private readonly resolvedOptionsCache = new WeakMap<LockOptions, ResolvedOptions>();

  constructor(store: LockStore, settings: LockSettings, reporter: Reporter) {
    this.runtime = { settings: resolveSettings(settings), timers: new TimerQueue(), reporter };
    this.pool = new LeasePool(store, this.runtime);
    this.shutdown = new Shutdown(this.pool, this.runtime);
    this.defaultOptions = resolveOptions({}, this.runtime.settings);
  }

  /** Starts to connect, and runs the self-tests. It does not wait for the store: a failure is only logged. */
  async start(): Promise<void> {
    this.pool.client.connect();
    this.inspector.inspect('start-up').catch(() => {});
    if (this.runtime.settings.reentrant !== true || (await supportsAsyncStackTraces())) return;
    this.runtime.reporter.log(
      'error',
      'This process has no async stack traces, so no nested locked call can re-enter. Remove the Node flag ' +
        "--no-async-stack-traces, or set reentrant: 'context'.",
    );
  }

  /** Runs the body of `request` under its lock. Every failure is delivered through the result. */
  run(kind: ResultKind, request: ManagedRequest): unknown {
    return createCallResult(kind, this.createStarter(request));
  }

  acquire(request: ManagedRequest): Promise<HeldLock | undefined> {
    return runLocked.call({}, this, request) as Promise<HeldLock | undefined>;
  }

  /** Starts the first phase of shutdown, in which leaders resign. */
  beginShutdown(): void {
    this.shutdown.begin();
    this.election.close();
  }

  /** Runs the second phase of shutdown. */
  close(): Promise<void> {
    this.election.close();
    return this.shutdown.close();
  }

  createStarter(request: ManagedRequest): StartCall {
    return (subscription) => runLocked.call({}, this, request, subscription);
  }

  createLock(request: LockRequest, parentSection: Section | undefined): HeldLock {
    try {
      const keys = normalizeKeys(request.getKeys(), request.callSite);
      const options = this.resolveCallOptions(request, keys);
      const signal = request.getSignal?.() ?? request.options?.signal;
      const lock = new HeldLock(this.runtime, request, keys, options, signal);
      lock.handle = new Handle(lock);
      if (parentSection) assignScope(lock, parentSection);
      return lock;
    } catch (error) {
      throw this.runtime.reporter.reportError(error);
    }
  }

  acquireKeys(lock: HeldLock, parentSection: Section | undefined, evidence: AwaitEvidence | undefined): WaitResult {
    const request: ManagedRequest = lock.request;
    lock.throwIfCancelled();
    if (request.acquire) return request.acquire(lock, parentSection);
    this.shutdown.assertAdmitted(parentSection);
    const mayReenter = parentSection !== undefined || mayBeInTransaction();
    if (lock.keys.length === 1 && !mayReenter) return this.pool.acquire(lock.keys[0], lock, lock.startTime);
    const nested = mayReenter ? new NestedAcquisition(lock, parentSection, evidence) : undefined;
    return this.pool.client.pending.track(acquireKeys(lock, this.pool, nested));
  }

  /** Ends a call that failed before its body, and returns `error`. */
  handleFailure(lock: HeldLock, error: unknown): unknown {
    const { reporter } = this.runtime;
    void lock.release();
    if (error instanceof LockStoreError && !lock.request.isInternal) {
      const { keys, options, startTime } = lock;
      reporter.emit({ type: 'store-error', keys, name: options.name, waitTime: performance.now() - startTime, error });
    }
    return reporter.reportError(error, lock);
  }

  /** Ends a call whose lock is busy, according to its `onBusy` option. */
  async handleBusyKey(lock: HeldLock, busyKey: BusyKey, parentSection: Section | undefined): Promise<unknown> {
    const { timers, reporter } = this.runtime;
    const { keys, options, request, startTime } = lock;
    const waitTime = performance.now() - startTime;
    const throws = options.onBusy === 'throw' || busyKey.blockedBy !== undefined;
    // This precedes the release, which frees the branch mutex: the next branch must not start before this one fails.
    const holder = throws && busyKey.blockedBy !== 'context' ? await this.inspector.findHolder(busyKey.key) : undefined;
    // A caller that is told "busy" holds none of its keys.
    const hasKeys = lock.heldKeys.length > 0;
    const released = lock.release();
    if (hasKeys) await timers.waitAtMost(MIN_RESPONSE_TIMEOUT_MS, released);
    if (reporter.hasSubscribers && !request.isInternal) {
      reporter.emit({ type: 'busy', keys, name: options.name, waitTime });
    }

    if (throws) throw reporter.reportError(createBusyError(lock, busyKey, parentSection, holder), lock);
    if (typeof options.onBusy !== 'function') return undefined;
    return await (request.runFallback ? request.runFallback(options.onBusy) : options.onBusy());
  }

  protected resolveCallOptions({ options, callSite }: LockRequest, _keys: readonly string[]): ResolvedOptions {
    if (options === undefined) return this.defaultOptions;
    const cachedOptions = this.resolvedOptionsCache.get(options);
    if (cachedOptions) return cachedOptions;
    validateCallOptions(options, CALL_RULES, callSite);
    const resolvedOptions = resolveOptions(options, this.runtime.settings);
    if (Object.isFrozen(options)) this.resolvedOptionsCache.set(options, resolvedOptions);
    return resolvedOptions;
  }
}

function runBody({ request, handle }: HeldLock): unknown {
  return request.runBody?.(handle);
}

/** True if `value` does its work while it is iterated, which would be after the release. */
function isLazyIterable(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return Symbol.asyncIterator in value || Reflect.get(value, Symbol.toStringTag) === 'Generator';
}

function createLazyIterableError(lock: HeldLock): LockUsageError {
  const error = new LockUsageError(
    `${lock.request.callSite}: the body returned a generator or stream, which would be read after the lock is released. ` +
      'Read it inside the body, or return from(it) as an Observable. If it needs no lock, wrap it in an object.',
  );
  return lock.runtime.reporter.reportError(error, lock);
}
