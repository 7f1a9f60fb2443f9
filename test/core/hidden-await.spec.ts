// A holder awaits a nested call through something that ends the async stack trace.
import { execFile } from 'node:child_process';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import {
  currentLock,
  Locked,
  type LockOptions,
  LockReentryError,
  LockUsageError,
  MemoryLockStore,
} from 'nestjs-locked';
import pLimit from 'p-limit';
import { defer, lastValueFrom, type Observable, of } from 'rxjs';
import { logs, startApp } from '../support/apps.js';
import { bundleProgram } from '../support/bundle.js';

type Call = () => Promise<number>;

const getToken = async () => currentLock().fencingToken;

/** Each awaits `call` in a way that no stack trace shows. */
const HIDDEN_AWAITS: Record<string, (call: Call) => Promise<unknown>> = {
  'p-limit': (call) => pLimit(1)(call),
  'Array.fromAsync': (call) => Array.fromAsync([1], call),
  'stream.pipeline': (call) => pipeline(Readable.from([1]), async () => void (await call())),
  'a batching loader': (call) =>
    new Promise((resolve, reject) => process.nextTick(() => call().then((token) => resolve(token), reject))),
  AsyncDisposableStack(call) {
    const stack = new AsyncDisposableStack();
    stack.defer(async () => void (await call()));
    return stack.disposeAsync();
  },
};

describe.each(Object.entries(HIDDEN_AWAITS))('a call that is awaited through %s', (_, awaitHidden) => {
  async function runNested(moduleOptions: Pick<LockOptions, 'reentrant'>, options: LockOptions) {
    const { locks } = await startApp({ store: new MemoryLockStore(), wait: 50, ...moduleOptions });
    const tokens: number[] = [];
    await locks.withLock('order:1', async ({ fencingToken }) => {
      tokens.push(fencingToken);
      await awaitHidden(
        () => locks.withLock('order:1', async () => tokens.push(await getToken()), options) as Promise<number>,
      );
    });
    return tokens;
  }

  it.each<LockOptions>([{}, { onBusy: 'skip' }])('fails with a logged LockReentryError, with %j', async (options) => {
    const error = await runNested({}, options).catch((error) => error);

    expect(error).toBeInstanceOf(LockReentryError);
    expect(error).toBeInstanceOf(LockUsageError);
    expect([error.code, error.key, error.getStatus()]).toEqual(['LOCK_REENTRY', 'order:1', 500]);
    expect(error.message).not.toContain('order:1');
    expect(logs).toEqual([expect.stringMatching(/"order:1".*lock\.reenter.*reentrant: 'context'/)]);
  });

  it.each([
    ['the call', {}, { reentrant: 'context' }],
    ['the module', { reentrant: 'context' }, {}],
  ] as const)("re-enters with reentrant: 'context' on %s", async (_, moduleOptions, options) => {
    const [outerToken, innerToken] = await runNested(moduleOptions, options);
    expect(innerToken).toBe(outerToken);
  });

  it("needs proof with reentrant: true, although the module has 'context'", async () => {
    await expect(runNested({ reentrant: 'context' }, { reentrant: true })).rejects.toThrow(LockReentryError);
  });
});

describe('a locked Observable that its holder reads as a promise', () => {
  class Prices {
    @Locked('price', { wait: 50 })
    watch(): Observable<number> {
      return defer(() => of(currentLock().fencingToken));
    }
  }

  it('re-enters only with lock.reenter around the call', async () => {
    const { locks } = await startApp({ store: new MemoryLockStore() });
    const prices = locks.bind(new Prices());
    await locks.withLock('price', async (lock) => {
      await expect(lastValueFrom(prices.watch())).rejects.toThrow(LockReentryError);
      expect(await lastValueFrom(lock.reenter(() => prices.watch()))).toBe(lock.fencingToken);
    });
  });
});

it('start-up names the flag that disables async stack traces', async () => {
  const program = await bundleProgram(new URL('start-and-close.ts', import.meta.url));
  const getOutput = async (...flags: string[]) => {
    const { stdout, stderr } = await promisify(execFile)(process.execPath, [...flags, program]);
    return stdout + stderr;
  };
  expect(await getOutput('--no-async-stack-traces')).toContain('--no-async-stack-traces');
  expect(await getOutput()).not.toContain('async stack traces');
});
