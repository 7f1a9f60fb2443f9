import assert from 'node:assert/strict';
import type { LockOptions, LockSettings } from '../../core/contract/options.js';
import { Reporter } from '../../core/contract/reporter.js';
import { LockManager } from '../../core/manager/lock-manager.js';
import type { LockStore, StoreConnection } from '../../core/contract/store.js';
import { LockService } from '../../lock.service.js';

const NOOP_LOGGER = { log: (): void => {}, warn: (): void => {}, error: (): void => {} };

/** The locks of one app, without Nest around them. */
export class TestApp extends LockService {
  readonly #manager: LockManager;

  constructor(store: LockStore, settings: LockSettings) {
    const manager = new LockManager(
      { connect: (context) => makeCloseIdempotent(store.connect(context)) },
      settings,
      new Reporter(NOOP_LOGGER),
    );
    super(manager);
    this.#manager = manager;
  }

  /** Shuts down gracefully. */
  close(): Promise<void> {
    return this.#manager.close();
  }

  /** Simulates a killed process: it releases no lease and removes no queue entry. */
  async crash(): Promise<void> {
    const { pool } = this.#manager;
    const closed = pool.client.close(true);
    pool.abandon();
    await Promise.all([closed, this.close()]);
  }

  /** Stops the app immediately, even if it still holds locks. */
  dispose(): Promise<void> {
    return this.#manager.pool.getLeases().length > 0 ? this.crash() : this.stop();
  }

  /** Shuts down without serving the callers that still wait. */
  private stop(): Promise<void> {
    this.#manager.pool.abandon();
    return this.close();
  }

  async assertBusy(key: string, options?: LockOptions): Promise<void> {
    assert.equal(await this.tryAcquire(key, options), null, `The key ${JSON.stringify(key)} should have been refused.`);
  }

  /** `wait` is shorter than a leaked lease, so this passes only after a release. */
  assertFreed(keys: string | string[]): Promise<void> {
    return this.withLock(keys, () => {});
  }

  async getOwners(key: string): Promise<string[]> {
    return (await this.inspect(key)).holders.map(({ owner }) => owner);
  }

  async listHeldKeys(prefix?: string): Promise<string[]> {
    const keys: string[] = [];
    for await (const key of this.list(prefix)) keys.push(key);
    return keys.sort();
  }
}

/** Makes `close` idempotent, because shutdown calls it again after a crash. */
function makeCloseIdempotent(connection: StoreConnection): StoreConnection {
  let closed: Promise<void> | undefined;
  return {
    createClaim: (request) => connection.createClaim(request),
    inspect: (key) => connection.inspect(key),
    list: (prefix) => connection.list(prefix),
    forceRelease: (key, owner) => connection.forceRelease(key, owner),
    close: (hasAbandonedLeases) => (closed ??= connection.close(hasAbandonedLeases)),
  };
}
