import { AsyncLocalStorage } from 'node:async_hooks';
import { jest } from '@jest/globals';
import {
  LockBusyError,
  type LockHandle,
  LockLostError,
  LockReentryError,
  LockStoreError,
  LockUsageError,
  MemoryLockStore,
} from 'nestjs-locked';
import { bootApp, advanceTime, runUntilSettled, sleep, createArray, useFakeTime } from '../apps.js';
import { FaultInjectingStore } from '../fault-injecting-store.js';
import { InvariantChecker, type Invocation } from './invariant-checker.js';
import { APP_COUNT, type Call, KEYS, type Scenario } from './scenario.js';

const STORE_TIMEOUT_MS = 400;
const CANCELLED = new Error('cancelled');
const THROWN = new Error('thrown');

type App = Awaited<ReturnType<typeof bootApp>>;

/** Runs one scenario under fake timers. */
export class ScenarioRunner {
  private readonly checker = new InvariantChecker();
  private readonly invocations: Invocation[] = [];
  private readonly work: Promise<unknown>[] = [];
  private readonly downUntil = createArray(APP_COUNT, () => 0);
  private readonly isFaultFree: boolean;
  private readonly faultyStores: FaultInjectingStore[] = [];
  private apps: App[] = [];
  private operationCount = 0;
  /** For each app, the last body that it has started. */
  private readonly leakedContexts: { ancestors: Invocation[]; run: ReturnType<typeof AsyncLocalStorage.snapshot> }[] =
    [];

  constructor(private readonly scenario: Scenario) {
    this.isFaultFree = scenario.networkFaults.length === 0 && scenario.faultEvents.length === 0;
  }

  /** Returns the violated invariants. */
  async run(): Promise<string[]> {
    const { checker, scenario } = this;
    useFakeTime();
    const store = new MemoryLockStore();
    this.apps = await Promise.all(createArray(APP_COUNT, (index) => this.startApp(store, index)));
    for (const { at, app, call, inheritsContext } of scenario.calls) {
      this.scheduleWork(at, () => {
        const leakedContext = inheritsContext ? this.leakedContexts[app] : undefined;
        return leakedContext
          ? leakedContext.run(() => this.invoke(call, app, leakedContext.ancestors, []))
          : this.invoke(call, app, [], []);
      });
    }
    for (const event of scenario.faultEvents) this.scheduleWork(event.at, () => this.injectEvent(event, store));
    for (const work of this.work)
      checker.check((await runUntilSettled(work.then(() => 'ok'))) === 'ok', 'the scenario completes');

    this.checkOrder();
    if (this.isFaultFree) await this.checkStoreIsEmpty();
    // Failed releases are retried for as long as their leases could last.
    await advanceTime(5_000);
    checker.check(jest.getTimerCount() === 0, 'no timer is left');
    for (const app of this.apps) {
      checker.check(app.countMapEntries() === 0, 'no map entry is left');
      await runUntilSettled(app.close());
    }
    checker.check(
      this.faultyStores.every((faultyStore) => faultyStore.openClaims.size === 0),
      'every claim is disposed of',
    );
    return checker.violations;
  }

  private startApp(store: MemoryLockStore, index: number) {
    const { networkFaults, grantsDirectly, shutdownGrace, maxWaiters } = this.scenario;
    const faultyStore = new FaultInjectingStore(store);
    this.faultyStores.push(faultyStore);
    faultyStore.grantsDirectly = grantsDirectly;
    faultyStore.onGrant = (claim, grant) => this.checker.recordGrant(claim, grant);
    faultyStore.getFault = () =>
      performance.now() < this.downUntil[index]
        ? { fault: 'lose-request' }
        : (networkFaults[this.operationCount++ % networkFaults.length] ?? {});
    return bootApp({
      store: faultyStore,
      ttl: 600,
      wait: 1_000,
      storeTimeout: STORE_TIMEOUT_MS,
      shutdownGrace,
      maxWaiters,
    });
  }

  private scheduleWork(ms: number, start: () => unknown) {
    this.work.push(sleep(ms).then(start));
  }

  private async injectEvent(event: Scenario['faultEvents'][number], store: MemoryLockStore) {
    if (event.type === 'shutdown') return this.apps[event.app].close();
    if (event.type === 'outage') return (this.downUntil[event.app] = performance.now() + event.durationMs);
    const faultyStore = new FaultInjectingStore(store);
    faultyStore.onEviction = (owner) => this.checker.recordEviction(owner);
    const operator = await bootApp({ store: faultyStore });
    const { holders } = await operator.locks.inspect(event.key);
    for (const { owner } of holders) await operator.locks.forceRelease(event.key, owner);
    await operator.close();
  }

  private async invoke(call: Call, app: number, ancestors: Invocation[], awaiters: Invocation[]): Promise<void> {
    const { locks } = this.apps[app];
    const invocation: Invocation = { call, app, ancestors, awaiters, calledAt: performance.now() };
    if (call.api === 'scope') return this.runScope(invocation);
    this.invocations.push(invocation);
    const controller = new AbortController();
    if (call.cancelAfter !== undefined) this.scheduleWork(call.cancelAfter, () => controller.abort(CANCELLED));
    const options = { ...call.options, signal: controller.signal };
    let lost = false;
    const body = async (lock: LockHandle) => {
      this.checker.recordBodyStart(invocation, lock);
      await this.runNestedCalls(invocation);
      this.checker.recordBodyEnd(invocation);
      lost = lock.signal.aborted;
      if (call.throws) throw THROWN;
      return 'done';
    };
    const runWithHandle = async () => {
      const lock = await locks.tryAcquire(call.keys, options);
      return lock ? body(lock).finally(() => lock.release()) : undefined;
    };
    const result = call.api === 'withLock' ? locks.withLock(call.keys, body, options) : runWithHandle();
    const outcome = await result.catch((error: unknown) => error);
    if (invocation.enteredAt === undefined) this.checkRejection(invocation, outcome);
    else this.checkOutcome(invocation, outcome, lost);
  }

  private async runScope(invocation: Invocation) {
    const work = () => this.runNestedCalls(invocation).then(() => this.checker.recordBodyEnd(invocation));
    const error = await this.apps[invocation.app].locks.scope(work).catch((error: unknown) => error);
    this.checker.check(
      !error || (error instanceof LockLostError && this.mayLose()),
      `a scope ends well, unlike ${error}`,
    );
  }

  /** Makes the nested calls, and does the work. */
  private async runNestedCalls(invocation: Invocation) {
    const { children, nesting, work } = invocation.call;
    const ancestors = [...invocation.ancestors, invocation];
    const awaiters = nesting === 'sequential' || nesting === 'parallel' ? [...invocation.awaiters, invocation] : [];
    const invoke = (child: Call) => this.invoke(child, invocation.app, ancestors, awaiters);
    this.leakedContexts[invocation.app] = { ancestors, run: AsyncLocalStorage.snapshot() };
    if (nesting === 'sequential') for (const child of children) await invoke(child);
    else if (nesting === 'parallel') await Promise.all(children.map(invoke));
    else if (nesting === 'unawaited') this.work.push(...children.map(invoke));
    else children.forEach((child, index) => this.scheduleWork(work + index, () => invoke(child)));
    if (work > 0) await sleep(work);
  }

  private checkOutcome({ call }: Invocation, outcome: unknown, lost: boolean) {
    const { checker } = this;
    if (call.throws) return checker.check(outcome === THROWN, "the body's error wins");
    const reportsLoss = outcome instanceof LockLostError && outcome.result === 'done';
    checker.check(reportsLoss || outcome === 'done', `a body that ran gives its result, not ${outcome}`);
    checker.check(reportsLoss || !lost || call.api === 'acquire', 'a lost lock is reported');
    checker.check(!reportsLoss || this.mayLose(), 'no lock is lost without a cause');
  }

  private checkRejection({ call, ancestors, calledAt }: Invocation, outcome: unknown) {
    const { checker } = this;
    const { wait = 0, onBusy } = call.options;
    const waited = performance.now() - calledAt;
    const wouldSkip = onBusy === 'skip' || call.api === 'acquire';
    const skipped = outcome === undefined && wouldSkip;
    if (skipped || outcome instanceof LockBusyError || outcome instanceof LockReentryError) {
      // A deadlock ends a nested call sooner, and the call that skips does not say why.
      const deadlocked = ancestors.length > 0 && (skipped || /in a deadlock/.test(String(outcome)));
      const mayBeEarly = deadlocked || this.scenario.maxWaiters < 100;
      checker.check(waited >= wait || mayBeEarly, '"busy" comes at the end of the wait');
    } else {
      const failed = outcome instanceof LockStoreError && !this.isFaultFree;
      const isParentLost = outcome instanceof LockLostError && ancestors.length > 0;
      const expected = outcome === CANCELLED || outcome instanceof LockUsageError || failed || isParentLost;
      checker.check(expected, `a refusal has a cause, unlike ${outcome}`);
    }
    // A nested call that would skip first sees whether the holder in its context goes on without it.
    const limit = Math.max(wait, 510, wouldSkip && ancestors.length > 0 ? 1_250 : 0);
    if (wait > 0 && call.keys.length === 1) checker.check(waited <= limit, 'the wait is bounded');
  }

  private mayLose() {
    return !this.isFaultFree || this.invocations.some(({ call }) => call.options.maxHold);
  }

  private checkOrder() {
    const lastEntry = new Map<string, number>();
    for (const { app, call, ancestors, enteredAt } of this.invocations) {
      if (enteredAt === undefined || ancestors.length > 0 || call.keys.length > 1 || call.options.wait === 0) continue;
      const line = `${call.keys} in app ${app}`;
      this.checker.check(enteredAt >= (lastEntry.get(line) ?? 0), `callers of ${line} go in order`);
      lastEntry.set(line, enteredAt);
    }
  }

  private async checkStoreIsEmpty() {
    await advanceTime(Math.max(0, ...this.invocations.map(({ call }) => call.options.minHold ?? 0)));
    for (const key of KEYS) {
      const { holders, waiting } = await this.apps[0].locks.inspect(key);
      this.checker.check(holders.length + waiting === 0, `nothing of ${key} is left in the store`);
    }
  }
}
