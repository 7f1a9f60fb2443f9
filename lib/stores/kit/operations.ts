import { type AcquireResult, type ClaimRequest, WAITER_HEARTBEAT_MS } from '../../core/contract/store.js';
import { extendRetention, type KeyRecord, TOKENS_PER_MS } from './key-record.js';
import type { KeyState } from './key-state.js';

/** A copy of a key's record, which operations change before it is written. */
export interface Draft {
  readonly record: KeyRecord;
  readonly state: KeyState;
  readonly now: number;
  readonly minToken: number;
}

/**
 * Modifies a draft, and returns the result that is valid if the draft is written. It is reapplied after each conflict.
 * `mayHaveSucceeded` is true if it returned `true` for an earlier draft whose write has an unknown outcome.
 */
export type Operation<Result> = (draft: Draft, mayHaveSucceeded: boolean) => Result;

/** The poll interval of the first waiter in a queue that is advancing. */
const MIN_POLL_INTERVAL_MS = 4;

/** In a stalled queue, the poll interval is this fraction of the time since the queue last advanced. */
const POLL_BACKOFF_RATIO = 1 / 8;

export function acquire(request: ClaimRequest, minHoldMs: number, tokenCount: number): Operation<AcquireResult> {
  return (draft) => {
    const result = draft.state.acquire(request, { minHoldMs, tokenCount, minToken: draft.minToken });
    if (result.status !== 'busy') return result;
    return {
      status: 'busy',
      retryAfterMs: Math.min(result.retryAfterMs ?? Infinity, computePollIntervalMs(request, draft)),
    };
  };
}

export function reassign(previousOwner: string, request: ClaimRequest, minHoldMs: number): Operation<AcquireResult> {
  return ({ state, minToken }) => state.reassign(previousOwner, request, { minHoldMs, tokenCount: 1, minToken });
}

export function renew(request: ClaimRequest, minHoldMs: number): Operation<boolean> {
  return ({ state }) => state.renew(request, minHoldMs);
}

export function release(owner: string, minHoldMs: number): Operation<boolean> {
  return ({ state, record }, mayHaveSucceeded) =>
    state.release(owner, minHoldMs) || (mayHaveSucceeded && !record.evicted?.includes(owner));
}

export function forceRelease(owner: string): Operation<boolean> {
  return ({ state, record }, mayHaveSucceeded) => {
    const holder = state.findHolder(owner);
    if (!holder) return mayHaveSucceeded && (record.evicted?.includes(owner) ?? false);
    // Lets the holder's `release` distinguish this removal from its own earlier attempt.
    record.evicted = [...(record.evicted ?? []), owner];
    extendRetention(record, holder.until);
    return state.release(owner, 0);
  };
}

/** Waiters in other processes receive no hint, so they poll: most often at the head of an advancing queue. */
function computePollIntervalMs(request: ClaimRequest, { record: { waiters, token }, now }: Draft): number {
  const index = waiters.findIndex(({ owner }) => owner === request.owner);
  if (index < 0) return WAITER_HEARTBEAT_MS;
  const batchesAhead = Math.floor(index / request.permits);
  // The last token encodes the time of the last grant, even while the key has no holder.
  const lastProgressTime = Math.max(token / TOKENS_PER_MS, waiters[index].since);
  const intervalMs = Math.max(MIN_POLL_INTERVAL_MS * (1 + batchesAhead), (now - lastProgressTime) * POLL_BACKOFF_RATIO);
  return Math.min(Math.ceil(intervalMs), WAITER_HEARTBEAT_MS);
}
