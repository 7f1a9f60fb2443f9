import { computeExpiry, extendRetention, type KeyRecord, QUEUE_ENTRY_TTL_MS, TOKENS_PER_MS } from './key-record.js';
import { KeyState } from './key-state.js';
import type { Operation } from './operations.js';
import type { Snapshot } from './table-client.js';

/** An operation that awaits its result. */
export interface Request<Result = unknown> {
  readonly operation: Operation<Result>;
  readonly resolvers: { resolve(result: Result): void; reject(error: unknown): void };
  /** The `performance.now()` of the call. */
  readonly enqueueTime: number;
}

/** The requests of one key. They are applied to its record in order, and resolved once it is written. */
export class KeyUpdate {
  isSettled = false;
  private results: unknown[] = [];
  private mayHaveSucceeded: boolean[] = [];
  private waitersToWake: string[] = [];

  constructor(
    readonly key: string,
    private readonly requests: readonly Request[],
    /** Called when the update has settled, with the waiters to wake. */
    private readonly onSettled: (key: string, waitersToWake: string[]) => void,
  ) {}

  /** Applies the requests to `record` in place, and returns the fields to store. */
  apply(record: KeyRecord, { now, watermark }: Snapshot, keepUntil?: number): { value: string; expiresAt: number } {
    if ((record.keepUntil ?? Infinity) < now) record.keepUntil = record.evicted = undefined;
    if (keepUntil !== undefined) extendRetention(record, keepUntil);
    const state = new KeyState(record, now, QUEUE_ENTRY_TTL_MS);
    const draft = { record, state, now, minToken: Math.max(now, watermark) * TOKENS_PER_MS };
    this.results = this.requests.map(({ operation }, index) => operation(draft, this.mayHaveSucceeded[index] ?? false));
    this.waitersToWake = state.selectWaitersToWake();
    // After a backward clock step, an earlier `deleteExpired(watermark)` may still be in flight.
    return { value: JSON.stringify(record), expiresAt: Math.max(computeExpiry(record), watermark) };
  }

  /** Records that the last draft may or may not have been written. */
  markOutcomeUnknown(): void {
    this.mayHaveSucceeded = this.results.map((result, index) => result === true || this.mayHaveSucceeded[index]);
  }

  /** Resolves the requests with the results of the last draft. */
  resolve(): void {
    this.isSettled = true;
    this.requests.forEach(({ resolvers }, index) => resolvers.resolve(this.results[index]));
    this.onSettled(this.key, this.waitersToWake);
  }

  reject(error: unknown): void {
    this.isSettled = true;
    for (const { resolvers } of this.requests) resolvers.reject(error);
    this.onSettled(this.key, []);
  }
}
