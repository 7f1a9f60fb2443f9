import type { ClaimRequest } from '../../core/contract/store.js';

/** The fields that decide which claims may hold a key together. */
export type ClaimMode = Pick<ClaimRequest, 'mode' | 'permits'>;

/** True if `claim` may hold a key together with `others`: its holders, and the waiters ahead of `claim`. */
export function canAdmit(claim: ClaimMode, others: readonly ClaimMode[]): boolean {
  return claim.mode === 'shared' ? others.every((other) => other.mode === 'shared') : others.length < claim.permits;
}
