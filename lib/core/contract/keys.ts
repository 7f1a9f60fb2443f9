import { inspect } from 'node:util';
import { LockUsageError } from '../../errors.js';

const MAX_KEY_BYTES = 1_024;
const MAX_KEYS = 1_000;
const MAX_KEYS_IN_MESSAGE = 3;

/** One key, or several that are locked all or nothing. */
export type LockKeys = string | readonly string[];

/**
 * Validates the keys of a call.
 *
 * @returns The distinct keys, in the order in which every caller acquires them.
 */
export function normalizeKeys(keys: unknown, callSite: string): readonly string[] {
  if (!Array.isArray(keys)) return [validateKey(keys, callSite)];
  const distinctKeys = new Set<string>();
  for (const key of keys) {
    if (distinctKeys.add(validateKey(key, callSite)).size > MAX_KEYS) {
      throw new LockUsageError(`${callSite}: a call takes at most ${MAX_KEYS} keys. Lock one key that covers them.`);
    }
  }
  if (distinctKeys.size === 0) {
    throw new LockUsageError(`${callSite}: the list of keys is empty. Pass at least one key.`);
  }
  return [...distinctKeys].sort();
}

/**
 * Returns `key` if it is valid.
 *
 * @throws {LockUsageError} If it is not a non-empty, well-formed string of at most 1,024 bytes.
 */
export function validateKey(key: unknown, callSite: string): string {
  if (typeof key !== 'string' || key === '') {
    const message = `${callSite}: a key must be a non-empty string, such as 'order:42'`;
    throw new LockUsageError(`${message}.`, `${message}, but is ${inspect(key, { depth: -1 })}.`);
  }
  // A UTF-16 code unit encodes to at most three bytes, so short keys need no byte count.
  if (key.length * 3 > MAX_KEY_BYTES && Buffer.byteLength(key) > MAX_KEY_BYTES) {
    throw new LockUsageError(`${callSite}: a key takes at most ${MAX_KEY_BYTES} bytes. Shorten or hash it.`);
  }
  // UTF-8 encodes every lone surrogate as the same character, which would merge distinct keys.
  if (!key.isWellFormed()) {
    throw createUsageError(key, `${callSite}: the key has half a surrogate pair. Call toWellFormed() on it.`);
  }
  return key;
}

/** Formats `keys` for a message, escaped so that they cannot forge a log line. */
export function formatKeys(keys: readonly string[]): string {
  const quotedKeys = keys.slice(0, MAX_KEYS_IN_MESSAGE).map((key) => JSON.stringify(key));
  const omittedCount = keys.length - quotedKeys.length;
  return quotedKeys.join(', ') + (omittedCount > 0 ? ` and ${omittedCount} more` : '');
}

/** Creates a usage error that names `key` only in its `details`. */
export function createUsageError(key: string, message: string): LockUsageError {
  return new LockUsageError(message, `${message} The key is ${formatKeys([key])}.`);
}

/** True if both permit counts use the key as a semaphore, or neither does. */
export function arePermitsCompatible(a: number, b: number): boolean {
  return a > 1 === b > 1;
}

/** Creates the error for a call whose `requestedPermits` are incompatible with the `activePermits` of `key`. */
export function createPermitMismatchError(
  key: string,
  requestedPermits: number,
  activePermits: number,
): LockUsageError {
  return createUsageError(
    key,
    `The lock is in use with permits: ${activePermits}, but this call has permits: ${requestedPermits}. ` +
      'Use a key either as a semaphore or as a plain lock.',
  );
}
