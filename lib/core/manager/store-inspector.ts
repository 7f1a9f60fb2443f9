import { LockUsageError } from '../../errors.js';
import { runOutsideSections } from '../../util/async-context.js';
import { validateKey } from '../contract/keys.js';
import type { LockHolder, LockState } from '../contract/store.js';
import type { LockRunner } from './lock-runner.js';

const PING_OPTIONS = Object.freeze({ onBusy: 'skip', ttl: 5_000, name: 'ping' } as const);

/** How long a busy error waits for the name of the key's holder. */
const HOLDER_LOOKUP_TIMEOUT_MS = 250;

/** The administrative operations of `LockService`. Each store request is bounded by `storeTimeout`. */
export class StoreInspector {
  /** Callers that time out on the same key together share one request. */
  private readonly holderLookupsByKey = new Map<string, Promise<LockHolder | undefined>>();

  constructor(private readonly runner: LockRunner) {}

  async inspect(key: string): Promise<LockState> {
    validateKey(key, 'inspect');
    const { pool } = this.runner;
    const { holders, waiting } = await pool.client.request((store) => store.inspect(key));
    return { holders, waiting: waiting + (pool.findQueue(key)?.localWaiterCount ?? 0) };
  }

  /** Resolves to one holder of `key`, if the store responds promptly. It never rejects. */
  findHolder(key: string): Promise<LockHolder | undefined> {
    const { pool, runtime } = this.runner;
    // Queued acquisitions take priority.
    if (pool.client.limiter.hasBacklog && !this.holderLookupsByKey.has(key)) return Promise.resolve(undefined);
    return this.holderLookupsByKey.getOrInsertComputed(key, () => {
      const holder = this.inspect(key).then(
        ({ holders }) => holders.at(0),
        () => undefined,
      );
      return runtime.timers.waitAtMost(HOLDER_LOOKUP_TIMEOUT_MS, holder).finally(() => {
        this.holderLookupsByKey.delete(key);
      });
    });
  }

  async *list(prefix: string): AsyncGenerator<string> {
    const { pool, runtime } = this.runner;
    const seenKeys = new Set<string>();
    let pages: AsyncIterator<string[]> | undefined;
    try {
      if (prefix !== '') validateKey(prefix, 'list');
      for (;;) {
        const page = await pool.client.request((store) =>
          (pages ??= store.list(prefix)[Symbol.asyncIterator]()).next(),
        );
        if (page.done) return;
        for (const key of page.value) if (seenKeys.size < seenKeys.add(key).size) yield key;
      }
    } catch (error) {
      throw runtime.reporter.reportError(error);
    } finally {
      // Not awaited: after a timeout it would queue behind the page that never arrived.
      pages?.return?.().catch(() => {});
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    validateKey(key, 'forceRelease');
    if (typeof owner !== 'string' || owner === '') {
      throw new LockUsageError('forceRelease: name the owner to release, as inspect(key) shows it.');
    }
    const { pool } = this.runner;
    const wasHeld = await pool.client.request((store) => store.forceRelease(key, owner));
    if (wasHeld) pool.recheckLeases(owner);
    return wasHeld;
  }

  /** Acquires and releases a unique key. Only a grant shows that the store has the permissions, quorum and replicas. */
  async ping(): Promise<void> {
    const { client } = this.runner.pool;
    const key = `ping:${client.createOwner()}`;
    const request = { callSite: 'ping', getKeys: (): string => key, options: PING_OPTIONS, isInternal: true };
    const lock = await runOutsideSections(() => this.runner.acquire(request));
    if (!lock) throw client.wrapStoreError(new Error('It refused a key that nobody holds'));
    await lock.release();
  }
}
