import { WAITER_TIMEOUT_MS } from '../../../core/contract/store.js';

/** A claim's position among those of its key: 0 for a holder. */
export const POSITION = 'coalesce(place, 0)';

/**
 * The columns of the index that lists a key's claims in order. It has a digest in place of the key, so that the planner
 * never takes it for a look-up by key and owner, which would then read the whole queue.
 */
export const QUEUE_INDEX = `sha256(key), ${POSITION}`;

/** Picks the claims of `_key` through that index. */
export const KEY_CONDITION = 'sha256(key) = sha256(_key)';

/** The time that a waiter has to confirm a grant, or to answer a wake-up. */
export const RESPONSE_TIMEOUT = `interval '${WAITER_TIMEOUT_MS} ms'`;

/** The whole ms from one time to another. */
export function buildElapsedMs(from: string, to: string): string {
  return `ceil(date_part('epoch', ${to} - ${from}) * 1000)`;
}

/**
 * Whether a claim may hold its key beside others. `others` is a record with their number as `claims`, how many of
 * them are exclusive as `writers`, and their smallest `permits`.
 */
export function buildAdmissionCondition(shared: string, permits: string, others: string): string {
  return `(${others}.claims = 0 OR ${shared} AND ${others}.writers = 0
    OR ${others}.permits > 1 AND ${others}.claims < ${permits})`;
}
