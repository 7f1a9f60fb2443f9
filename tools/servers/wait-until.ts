import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Polls until `condition` returns a truthy value, and resolves with it. An exception counts as falsy. */
export async function waitUntil<T>(condition: () => T | Promise<T>, timeoutMs = 20_000): Promise<Truthy<T>> {
  const deadline = performance.now() + timeoutMs;
  let cause: unknown;
  do {
    try {
      const value = await condition();
      if (value) return value as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    await sleep(10);
  } while (performance.now() < deadline);
  const lastError = cause ? `\nLast error: ${cause instanceof Error ? String(cause) : inspect(cause)}` : '';
  throw new Error(`Not true within ${timeoutMs} ms: ${String(condition)}${lastError}`, { cause });
}
