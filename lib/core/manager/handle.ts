import { LockUsageError } from '../../errors.js';
import type { HeldLock } from '../context/held-lock.js';
import { addHandleToBegunTransaction } from '../context/hints.js';
import { endLock } from '../context/scope.js';
import { formatKeys } from '../contract/keys.js';
import type { LockHandle } from '../contract/lock-handle.js';
import type { TransferOptions } from '../contract/options.js';
import { reenterLock } from './reenter.js';
import { transferLock } from './transfer.js';

/** The public interface of a held lock. Its private field keeps the core and the store's credentials out of logs. */
export class Handle implements LockHandle {
  readonly #lock: HeldLock;
  readonly keys: readonly string[];

  constructor(lock: HeldLock) {
    this.#lock = lock;
    this.keys = lock.keys;
  }

  get signal(): AbortSignal {
    return this.#lock.signal;
  }

  get fencingToken(): number {
    return this.fencingTokenOf(this.keys[0]);
  }

  fencingTokenOf(key: string): number {
    const heldKey = this.#lock.findKey(key);
    if (heldKey) return heldKey.token;
    throw this.#reportError(
      new LockUsageError(
        'fencingTokenOf: this lock does not hold that key.',
        `fencingTokenOf: this lock holds ${formatKeys(this.keys)}, not ${formatKeys([key])}.`,
      ),
    );
  }

  assertHeld(): void {
    this.#lock.assertHeld();
  }

  reenter<Result>(work: () => Result): Result {
    return reenterLock(this.#lock, work) as Result;
  }

  transfer(options: TransferOptions): Promise<string> {
    return transferLock(this.#lock, options).catch((error: unknown) => Promise.reject(this.#reportError(error)));
  }

  release(): Promise<void> {
    const lock = this.#lock;
    if (!lock.request.runBody && lock.state === 'running') {
      // The hint of a handle that a helper function acquired does not reach the statements of that function's caller.
      addHandleToBegunTransaction(lock);
      if (lock.options.fence && !lock.hasFencedStatement) {
        const advice = 'Run its statements inside lock.reenter(() => ...), or set fence: false on it.';
        lock.runtime.reporter.errorOnce(
          `${lock.label} is fenced, but was released without a fenced statement. ${advice}`,
        );
      }
    }
    return endLock(lock);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #reportError<T>(error: T): T {
    return this.#lock.runtime.reporter.reportError(error, this.#lock);
  }
}
