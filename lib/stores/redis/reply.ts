import type { AcquireResult, BusyResult, LockHolder, LockState } from '../../core/contract/store.js';

/** The script's result for one operation. A string is an error message. */
export type RawResult = number | string | unknown[];

/** The script's reply: one result for each operation, then the server's time and its epoch. */
export type ScriptReply = RawResult[];

/** The result of `renew`, `release`, `restore`, `confirm`, `undo` and `forceRelease` if the owner held the key. */
export const HELD = 1;

/** The result of `renew` and `release` for a lease that is missing during the grace period. */
export const MISSING_IN_GRACE = -1;

const STATUS = { granted: 'granted', busy: 'busy', retryLater: 'deferred', keyRejected: 'refused' } as const;

/** The statuses of an operation that the script did not run, and that must be resent. */
const NOT_RUN_STATUSES: ReadonlySet<unknown> = new Set(['late', 'vouch', 'skipped', STATUS.keyRejected]);

const GRACE_REASON = 'Redis is new or may have lost data, and is waiting for holders to restore their leases';

/** The claim has a position in the key's queue. */
export interface QueuedResult extends Required<Omit<BusyResult, 'status'>> {
  readonly status: 'queued';
  /** True if the claim had no position before this request. */
  readonly isNewWaiter: boolean;
}

type StoredHolder = [owner: string, expiresIn: number, heldFor?: number, name?: string];

/** Decodes the result of `acquire` and `reassign`. */
export function decodeAcquireResult(result: RawResult): AcquireResult | QueuedResult {
  if (typeof result === 'number') return { status: 'granted', token: result, tokenCount: 1 };
  const [status, first, second, third] = result as [string, number, number, number];
  switch (status) {
    case STATUS.granted:
      return { status: 'granted', token: first, tokenCount: second };
    case STATUS.busy:
      if (second === 0) return { status: 'busy' };
      return { status: 'queued', retryAfterMs: first, heartbeatMs: second, isNewWaiter: third === 1 };
    case STATUS.retryLater:
      return { status: 'retry-later', retryAfterMs: first, reason: GRACE_REASON };
    default:
      return { status: 'permit-mismatch', permits: first };
  }
}

/** Decodes the result of `inspect`. */
export function decodeLockState(result: RawResult): LockState {
  const [waiting, ...holders] = result as [number, ...StoredHolder[]];
  return { holders: holders.map(decodeHolder), waiting };
}

/** True if a result of `acquire` or `reassign` is a grant. */
export function isGrant(result: RawResult): boolean {
  return typeof result === 'number' || result[0] === STATUS.granted;
}

/** True if the script did not run the operation. The second element is the slot's voucher, if that is the cause. */
export function isNotRun(result: RawResult): result is [status: string, voucher?: string] {
  return typeof result === 'object' && NOT_RUN_STATUSES.has(result[0]);
}

/** True if the endpoint rejected a key that the cross-slot script did not declare. */
export function isKeyRejected(result: RawResult): boolean {
  return typeof result === 'object' && result[0] === STATUS.keyRejected;
}

function decodeHolder([owner, expiresIn, heldFor, name]: StoredHolder): LockHolder {
  return {
    owner,
    expiresIn: expiresIn < 0 ? Infinity : expiresIn,
    ...(name ? { name } : {}),
    ...(heldFor === undefined ? {} : { heldFor }),
  };
}
