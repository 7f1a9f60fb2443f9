import assert from 'node:assert/strict';
import type { QueuedCall, TestFixture } from './test-fixture.js';

/** The fraction of a duration by which the store's clock may run ahead of the local clock. */
const CLOCK_TOLERANCE = 0.05;

/** Counts the bodies that run at the same time. */
export class ConcurrencyCounter {
  activeCount = 0;
  maxCount = 0;

  async track(work: () => Promise<unknown>): Promise<void> {
    this.maxCount = Math.max(this.maxCount, ++this.activeCount);
    await work();
    this.activeCount--;
  }
}

/** Runs `call` concurrently, `count` times. */
export function runConcurrently<T>(count: number, call: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => call(index)));
}

/** Fails unless the tokens are safe integers, each above the one before. */
export function assertIncreasing(tokens: readonly number[]): void {
  tokens.forEach((token, index) => {
    assert(Number.isSafeInteger(token), `The token ${token} is not a safe integer.`);
    assert(index === 0 || token > tokens[index - 1], `The token ${token} came after ${tokens[index - 1]}.`);
  });
}

/** Fails unless `durationMs` have passed since `start`. A slow machine can only make this pass. */
export function assertElapsed(start: number, durationMs: number): void {
  const elapsedMs = Math.round(performance.now() - start);
  assert(
    elapsedMs >= durationMs * (1 - CLOCK_TOLERANCE),
    `The key was granted after ${elapsedMs} ms, not ${durationMs}.`,
  );
}

/** Releases each lock as it is granted, and fails if the store promises an order and did not keep it. */
export async function assertServedInOrder(fixture: TestFixture, queue: readonly QueuedCall[]): Promise<void> {
  const served: number[] = [];
  await runConcurrently(queue.length, async (index) => {
    const lock = await queue[index].lock;
    served.push(index);
    await lock.release();
  });
  if (!fixture.options.bestEffortOrder) assert.deepEqual(served, [...queue.keys()]);
}
