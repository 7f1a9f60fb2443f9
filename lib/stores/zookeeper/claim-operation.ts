import type { ClaimRequest } from '../../core/contract/store.js';

/** A claim's request, with the arguments of one operation. */
export interface ClaimOperation extends ClaimRequest {
  readonly minHoldMs: number;
  readonly tokenCount: number;
}

/** Returns for how long a grant or a renewal keeps the key, given the actual lease time `ttlMs`. */
export function getLeaseMs({ minHoldMs }: ClaimOperation, ttlMs: number): number {
  return Math.max(ttlMs, minHoldMs);
}
