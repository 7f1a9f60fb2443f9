import { setImmediate as nextTurn } from 'node:timers/promises';
import { jest } from '@jest/globals';
import type { Provider } from '@nestjs/common';
import { type LockEvent, LockModule, type LockModuleOptions, LockService, MemoryLockStore } from 'nestjs-locked';
import { LOCK_MANAGER } from '../../lib/decorators/binding.js';
import type { LockManager } from '../../lib/core/manager/lock-manager.js';
import { registerCleanup as registerRealTimeCleanup, compileModule, logs } from '../support/apps.js';
import { FaultInjectingStore } from './fault-injecting-store.js';

export { createGate, isHeld } from '../support/apps.js';

let faked = false;

afterEach(() => {
  jest.useRealTimers();
  faked = false;
});

export const registerCleanup = (cleanup: () => unknown) =>
  registerRealTimeCleanup(() => (faked ? runUntilSettled(cleanup()) : cleanup()));

/** Boots an app that the caller closes. */
export async function bootApp(options: LockModuleOptions, providers: Provider[] = []) {
  const module = await compileModule({ imports: [LockModule.forRoot({ transactions: false, ...options })], providers });
  await module.init();
  const manager = module.get<LockManager>(LOCK_MANAGER);
  const { pool } = manager;
  let closing: Promise<void> | undefined;
  return {
    module,
    manager,
    logs,
    locks: module.get(LockService),
    close: () => (closing ??= module.close()),
    /** How many entries the core has in its maps. */
    countMapEntries: () => pool['queuesByKey'].size + pool.hints.receiversByOwner.size + pool.waiterCount,
  };
}

/** Boots an app that is closed after the test. */
export async function startApp(options: LockModuleOptions, providers?: Provider[]) {
  const app = await bootApp({ shutdownGrace: 300, ...options }, providers);
  registerCleanup(app.close);
  return app;
}

export function useFakeTime() {
  jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask', 'setImmediate'] });
  faked = true;
}

/** Two apps on one memory store under fake timers. The first reaches it through a store that injects faults. */
export async function startSimulation(options: Omit<LockModuleOptions, 'store'> = {}, providers?: Provider[]) {
  useFakeTime();
  const store = new MemoryLockStore();
  const faultyStore = new FaultInjectingStore(store);
  const app = await startApp({ store: faultyStore, ...options }, providers);
  const otherApp = await startApp({ store }, providers);
  return { ...app, faultyStore, otherApp, otherLocks: otherApp.locks };
}

/** Unlike the sleep of `node:timers/promises`, it follows fake timers. */
export const sleep = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));

export const advanceTime = (ms: number) => jest.advanceTimersByTimeAsync(ms);

/** Lets fake time pass until the work settles, and gives its value or its error. */
export async function runUntilSettled(work: unknown): Promise<unknown> {
  let settled = false;
  const outcome = Promise.resolve(work)
    .catch((error) => error)
    .finally(() => (settled = true));
  const giveUpAt = performance.now() + 600_000;
  for (await nextTurn(); !settled; await nextTurn()) {
    if (jest.getTimerCount() === 0 || performance.now() > giveUpAt) throw new Error('The work never settles');
    await jest.advanceTimersToNextTimerAsync();
  }
  return outcome;
}

export const catchError = (work: Promise<unknown>) => work.catch((error: unknown) => error);

export const waitUntilAborted = (signal: AbortSignal) =>
  new Promise<void>((resolve) => (signal.aborted ? resolve() : signal.addEventListener('abort', () => resolve())));

export async function forceReleaseKey(locks: LockService, key: string) {
  const { holders } = await locks.inspect(key);
  expect(await locks.forceRelease(key, holders[0].owner)).toBe(true);
}

export function recordEventTypes(locks: LockService) {
  const types: LockEvent['type'][] = [];
  locks.events$.subscribe(({ type }) => types.push(type));
  return types;
}

export const createArray = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, i) => make(i));

/** Counts how many bodies are inside at once. */
export class ConcurrencyCounter {
  maxCount = 0;
  runCount = 0;
  private activeCount = 0;

  readonly runBody = async (ms: unknown = 10) => {
    this.maxCount = Math.max(this.maxCount, ++this.activeCount);
    await sleep(typeof ms === 'number' ? ms : 10);
    this.activeCount--;
    this.runCount++;
  };
}
