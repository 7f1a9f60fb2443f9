import { computeBackoffMs } from '../../util/backoff.js';
import type { HeldLock } from '../context/held-lock.js';
import type { LeasePool } from '../lease/lease-pool.js';
import { MIN_RESPONSE_TIMEOUT_MS } from '../lease/wait-deadline.js';
import type { BusyKey, WaitResult } from '../lease/waiter.js';
import type { NestedAcquisition } from '../reentry/nested-acquisition.js';

/** The number of keys that are tried together after a busy one. It doubles while they are free. */
const BATCH_SIZE_AFTER_WAIT = 8;

const INITIAL_SPLIT_RETRY_DELAY_MS = 2;
const MAX_SPLIT_RETRY_DELAY_MS = 100;

/**
 * Acquires all keys of `lock`, in sorted order. It waits for a key only while it holds none that sorts later, so calls
 * cannot deadlock. The keys that it has acquired stay with `lock`, whatever the outcome.
 */
export async function acquireKeys(lock: HeldLock, pool: LeasePool, nested: NestedAcquisition | undefined): WaitResult {
  const canWait = lock.options.wait > 0;
  let batchSize = Infinity;
  let busyKey = nested && (await nested.reenterAwaitedKeys());
  for (let missingKeys; !busyKey && (missingKeys = lock.getMissingKeys()).length > 0;) {
    lock.throwIfCancelled();
    let key = missingKeys[0];
    // If a local caller has the first key it is certainly busy, and taking the others would only delay that caller.
    if (missingKeys.length > 1 && !(canWait && pool.findQueue(key))) {
      busyKey = await pool.tryAcquireAll(missingKeys.slice(0, batchSize), lock);
      batchSize *= 2;
      if (!busyKey) continue;
      lock.throwIfCancelled();
      key = busyKey.key;
      if (canWait) releaseLaterKeys(lock, key);
    }
    let wait = busyKey && !canWait ? Promise.resolve(busyKey) : pool.acquire(key, lock, performance.now());
    if (!canWait && lock.heldKeys.some((heldKey) => heldKey.key < key && !heldKey.parent)) {
      wait = wait.then((result) => result && retrySplitKey(lock, pool, result));
    }
    busyKey = await (nested ? nested.monitorWait(key, wait) : wait);
    batchSize = BATCH_SIZE_AFTER_WAIT;
  }
  return busyKey;
}

/**
 * Repeats a single attempt for a key that sorts after one that `lock` has won. The key may belong to a caller that has
 * lost the earlier key and is about to release it. A holder that keeps it for longer is a real one.
 */
async function retrySplitKey(lock: HeldLock, pool: LeasePool, firstResult: BusyKey): WaitResult {
  const { key } = firstResult;
  const { timers, settings } = lock.runtime;
  if (pool.client.connect().isBatchAtomic) return firstResult;
  releaseLaterKeys(lock, key);
  const { holders } = await pool.client.request((store) => store.inspect(key));
  const heldForMs = Math.max(0, ...holders.map(({ heldFor = 0 }) => heldFor));
  const deadline = performance.now() + Math.min(MIN_RESPONSE_TIMEOUT_MS, settings.storeTimeout) - heldForMs;
  let busyKey: BusyKey | undefined = firstResult;
  for (let failureCount = 0; busyKey && performance.now() < deadline; failureCount++) {
    await timers.sleep(computeBackoffMs(failureCount, INITIAL_SPLIT_RETRY_DELAY_MS, MAX_SPLIT_RETRY_DELAY_MS));
    lock.throwIfCancelled();
    busyKey = await pool.tryAcquireAll([key], lock);
  }
  return busyKey;
}

function releaseLaterKeys(lock: HeldLock, key: string): void {
  lock.releaseKeys((heldKey) => heldKey.key > key && !heldKey.parent);
}
