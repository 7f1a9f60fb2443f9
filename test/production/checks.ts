import { setTimeout as sleep } from 'node:timers/promises';
import type { LockHandle, LockService } from 'nestjs-locked';

/** The upper bound for "about a second" on a loaded machine: a tenth of the default lease. */
export const MAX_RECOVERY_MS = 3_000;

/** Returns the time to acquire and release all `keys` concurrently. */
export async function measureAcquireMs(locks: LockService, ...keys: string[]) {
  const start = performance.now();
  await Promise.all(keys.map((key) => locks.withLock(key, () => {})));
  return performance.now() - start;
}

/** Asserts that `lock` still excludes `contender`, which gets a higher token after the release. */
export async function expectLockRetained(lock: LockHandle, contender: LockService) {
  const [key] = lock.keys;
  expect(await contender.tryAcquire(key, { wait: 300 })).toBeNull();
  lock.assertHeld();
  await lock.release();
  expect(await contender.withLock(key, ({ fencingToken }) => fencingToken)).toBeGreaterThan(lock.fencingToken);
}

/** Makes 300 calls per second on 50 keys, with 100 ms bodies, until 1 s after `event` resolves. */
export async function runUnderTraffic(apps: LockService[], event: () => Promise<unknown>) {
  const observed = { overlaps: 0, nonIncreasingTokens: 0, errors: [] as string[] };
  const keys = Array.from({ length: 50 }, (_, index) => ({ name: `account:${index}`, holders: 0, token: 0 }));
  const call = (locks: LockService, key: (typeof keys)[number]) =>
    locks
      .withLock(key.name, async ({ fencingToken }) => {
        if (++key.holders > 1) observed.overlaps++;
        if (fencingToken <= key.token) observed.nonIncreasingTokens++;
        key.token = fencingToken;
        await sleep(100);
        key.holders--;
      })
      .catch((error) => void observed.errors.push(`${key.name}: ${error.name}: ${error.details}`));

  const calls: Promise<void>[] = [];
  const traffic = setInterval(
    () => {
      for (const locks of apps) calls.push(call(locks, keys[Math.floor(Math.random() * keys.length)]));
    },
    (1_000 * apps.length) / 300,
  );
  try {
    await sleep(500);
    await event();
    await sleep(1_000);
  } finally {
    clearInterval(traffic);
    await Promise.all(calls);
  }
  return { ...observed, errors: observed.errors.slice(0, 5) };
}

export const NO_VIOLATIONS = { overlaps: 0, nonIncreasingTokens: 0, errors: [] };
