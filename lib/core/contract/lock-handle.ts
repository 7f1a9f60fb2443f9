import type { TransferOptions } from './options.js';

/** A held lock. `await using` releases it at the end of the block. */
export interface LockHandle extends AsyncDisposable {
  /** The keys, sorted and without duplicates. */
  readonly keys: readonly string[];
  /** Aborts with a `LockLostError` as soon as the lock may no longer be held. Pass it to the operations that you await. */
  readonly signal: AbortSignal;
  /** A safe integer that increases with every new holder of the key. With several keys, it is that of the first. */
  readonly fencingToken: number;
  /**
   * Returns the fencing token of `key`.
   *
   * @throws {LockUsageError} If `key` is not one of `keys`.
   */
  fencingTokenOf(key: string): number;
  /**
   * Checks the lock locally, without a request to the store.
   *
   * @throws {LockLostError} If the lock was lost or released, or is past its local deadline.
   */
  assertHeld(): void;
  /**
   * Runs `work` in a section of this lock, so that the locked calls which `work` awaits re-enter it. Use it inside a
   * callback that hides its awaiting caller.
   *
   * @returns The result of `work`.
   * @throws {LockLostError} If the lock is no longer held.
   * @example
   * const lock = currentLock();
   * await Promise.all(items.map((item) => limit(() => lock.reenter(() => this.add(orderId, item)))));
   */
  reenter<Result>(work: () => Result): Result;
  /**
   * Gives up the lock without freeing its keys. They stay held for at most `options.within` ms, even if this process
   * exits.
   *
   * @returns A ticket with which any process can `resume` the lock. Treat it as a credential.
   */
  transfer(options: TransferOptions): Promise<string>;
  /**
   * Releases the lock, or inside a transaction defers the release to the transaction's end. It is idempotent and never
   * rejects: a lease that cannot be released expires.
   */
  release(): Promise<void>;
}
