import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockHandle } from '../../core/contract/lock-handle.js';
import type { LockOptions, LockSettings } from '../../core/contract/options.js';
import type { LockStore } from '../../core/contract/store.js';
import { TestApp } from './test-app.js';
import { DirectClient } from './direct-client.js';

/** The store under test, and the ways in which it may differ from the others. */
export interface StoreContractOptions {
  /** Called for each app of each case. All returned stores must share the same backend. */
  createStore(): LockStore;
  /** The store refuses `mode: 'shared'` and `permits` with a `LockUsageError`. */
  exclusiveOnly?: boolean;
  /** The store has no `reassign`, so that `transfer` is a `LockUsageError`. */
  noHandOver?: boolean;
  /** Every waiter is eventually granted the key, but not necessarily in FIFO order. */
  bestEffortOrder?: boolean;
  /** The shortest time, in ms, after which the store can free the locks of a crashed process. Default 1,000. */
  shortestLease?: number;
  /** The timeout, in ms, for an event that should be immediate. Default 15,000. */
  patience?: number;
}

/** Cases by name. */
export type Cases = Record<string, (fixture: TestFixture) => Promise<void>>;

/** A call that has joined the queue. */
export interface QueuedCall {
  readonly lock: Promise<LockHandle>;
}

const POLL_INTERVAL_MS = 15;

/** The fixture of one case: a unique prefix, and apps and connections that are closed when it ends. */
export class TestFixture {
  readonly prefix = `contract-${randomBytes(6).toString('hex')}:`;
  /** The `ttl` of a lease that a case lets expire. All other leases outlast the case. */
  readonly shortTtlMs: number;
  /** The timeout of every wait, including one for a lease to expire. */
  readonly timeoutMs: number;
  private readonly resources: (TestApp | DirectClient)[] = [];

  constructor(readonly options: StoreContractOptions) {
    this.shortTtlMs = options.shortestLease ?? 1_000;
    this.timeoutMs = (options.patience ?? 15_000) + this.shortTtlMs;
  }

  /** The options of each kind of lock that the store has. */
  get lockVariants(): Pick<LockOptions, 'mode' | 'permits'>[] {
    return this.options.exclusiveOnly ? [{}] : [{}, { mode: 'shared' }, { permits: 2 }];
  }

  async run(body: Cases[string]): Promise<void> {
    const caseTimeoutMs = 2 * this.timeoutMs;
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise((_resolve, reject) => {
      timer = setTimeout(() => reject(new Error(`The case did not end within ${caseTimeoutMs} ms.`)), caseTimeoutMs);
    });
    try {
      await Promise.race([body(this), timeout]);
    } finally {
      clearTimeout(timer);
      await Promise.all(this.resources.map((resource) => resource.dispose()));
    }
  }

  /** Creates a connected app, which represents a separate process. */
  async createApp(settings?: LockSettings): Promise<TestApp> {
    const { prefix, timeoutMs } = this;
    const defaults = { prefix, ttl: 4 * timeoutMs, wait: timeoutMs, storeTimeout: timeoutMs, shutdownGrace: timeoutMs };
    const app = new TestApp(this.options.createStore(), { ...defaults, ...settings });
    this.resources.push(app);
    await app.ping();
    return app;
  }

  createApps(count: number, settings?: LockSettings): Promise<TestApp[]> {
    return Promise.all(Array.from({ length: count }, () => this.createApp(settings)));
  }

  /** Creates a direct connection, without the retries and renewals of the core. */
  createClient(): DirectClient {
    const client = new DirectClient(this.options.createStore(), this.prefix, this.timeoutMs);
    this.resources.push(client);
    return client;
  }

  /** Requests a held key, and returns once `inspect` shows the call in the queue. */
  async enqueueCall(app: TestApp, key: string, options?: LockOptions): Promise<QueuedCall> {
    const { waiting } = await app.inspect(key);
    const lock = markHandled(app.acquire(key, { ...options, onBusy: 'throw' }));
    await this.waitUntil('the call waits in the queue', async () => (await app.inspect(key)).waiting > waiting);
    return { lock };
  }

  async waitUntil(description: string, predicate: () => boolean | Promise<boolean>): Promise<void> {
    const deadline = performance.now() + this.timeoutMs;
    while (!(await predicate())) {
      assert(performance.now() < deadline, `Timed out after ${this.timeoutMs} ms waiting until ${description}.`);
      await sleep(POLL_INTERVAL_MS);
    }
  }
}

/** Marks a promise that is awaited later, so that a case which fails before then leaves no unhandled rejection. */
export function markHandled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
