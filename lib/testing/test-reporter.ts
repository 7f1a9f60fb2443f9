import { formatKeys } from '../core/contract/keys.js';
import { type ErrorSource, Reporter } from '../core/contract/reporter.js';
import { LockError, type LockErrorCode } from '../errors.js';

/** The remedies that the details of an error do not already name. */
const REMEDIES: Partial<Record<LockErrorCode, string>> = {
  LOCK_BUSY: 'Release the key first, undo makeBusy(), or increase "wait".',
  LOCK_STORE: 'Undo takeStoreDown(), or make the call before the app closes.',
  LOCK_LOST: 'Use the lock before it is released, remove lose(), or increase "maxHold".',
};

/** Puts the keys, the method and the remedy where test runners print them: Jest shows `message`, and Vitest `toJSON()`. */
export class TestReporter extends Reporter {
  private readonly describedErrors = new WeakSet<LockError>();

  override reportError<T>(error: T, source?: ErrorSource): T {
    if (error instanceof LockError && !this.describedErrors.has(error)) {
      const { name, code, details } = error;
      const call = source && `The call was ${source.label}, on ${formatKeys(source.keys)}.`;
      const message = [details.replace(/\.?$/, '.'), call, REMEDIES[code]].filter(Boolean).join(' ');
      error.stack = error.stack?.replace(details, () => message);
      error.message = message;
      Object.defineProperty(error, 'toJSON', { value: () => ({ name, code, message }) });
      this.describedErrors.add(error);
    }
    return super.reportError(error, source);
  }
}
