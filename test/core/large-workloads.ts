// Runs very many calls outside jest, whose sandbox makes each call many times slower. It prints their results.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { LockModule, LockService, MemoryLockStore } from 'nestjs-locked';

const CALL_COUNT = 100_000;
/** Beyond what the stack holds. */
const DEPTH = 20_000;
const options = { store: new MemoryLockStore(), wait: Infinity, ttl: 600_000, storeTimeout: 600_000 };
const app = await NestFactory.createApplicationContext(LockModule.forRoot({ ...options, transactions: false }), {
  logger: false,
});
const locks = app.get(LockService);
const runConcurrently = <T>(call: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: CALL_COUNT }, (_, i) => call(i)));

async function countInOrder(): Promise<number> {
  let count = 0;
  await runConcurrently((index) => locks.withLock('a', async () => index === count && count++));
  return count;
}

async function countCancelled(): Promise<number> {
  const controller = new AbortController();
  const { signal } = controller;
  const outcomes = runConcurrently(() => locks.acquire('a', { signal }).catch((reason) => reason));
  controller.abort();
  return (await outcomes).filter((outcome) => outcome === signal.reason).length;
}

const descend = (keyAt: (depth: number) => string, depth = 1): Promise<number> =>
  locks.withLock(keyAt(depth), async () => (depth < DEPTH ? descend(keyAt, depth + 1) : depth));

/** Each section starts the next and returns. */
function relay(done: (depth: Promise<number>) => void, depth = 1): void {
  const section: Promise<void> = locks.withLock('a', async () =>
    depth < DEPTH ? relay(done, depth + 1) : done(section.then(() => depth)),
  );
}

/** Whether the first of many sections that start one another is still in memory during the last. */
function retainsFirst(): Promise<boolean> {
  let first: WeakRef<object>;
  return new Promise((done) => {
    const step = (depth: number) =>
      void locks.withLock(`step:${depth}`, async (lock) => {
        first ??= new WeakRef(lock);
        if (depth < 100) return step(depth + 1);
        await new Promise(setImmediate);
        gc!();
        done(first.deref() !== undefined);
      });
    step(1);
  });
}

const results = {
  retainsFirst: await retainsFirst(),
  waiters: await countInOrder(),
  cancelled: await countCancelled(),
  branches: await locks.withLock('a', countInOrder),
  depthOnOneKey: await descend(() => 'a'),
  depthOnNewKeys: await descend((depth) => `key:${depth}`),
  relay: await new Promise((done) => relay(done)),
};
const left = await locks.list()[Symbol.asyncIterator]().next();
await app.close();
console.log(JSON.stringify({ ...results, left: left.value ?? null }));
