import { COMMANDS } from '../redis/commands.js';
import { IGNORE_OUTCOME, type Operation, type OperationHandler } from '../redis/operation.js';
import type { RedisClaim } from '../redis/redis-claim.js';
import { QuorumCounter } from './quorum-counter.js';

/** Renews on all nodes. Once a majority has the lease, it is restored on the nodes that lost it or never had it. */
export function renewQuorum(nodeClaims: readonly RedisClaim[], minHoldMs: number): Promise<boolean> {
  const { promise, resolve, reject } = Promise.withResolvers<boolean>();
  const claimsWithoutLease: RedisClaim[] = [];
  let hasQuorum = false;
  const counter = new QuorumCounter(nodeClaims.length, { resolve: (isHeld) => resolve((hasQuorum = isHeld)), reject });
  const handler: OperationHandler<boolean> = {
    resolve(isHeld: boolean, operation: Operation): void {
      if (!isHeld) claimsWithoutLease.push(operation.claim as RedisClaim);
      counter.resolve(isHeld);
      if (hasQuorum) for (const claim of claimsWithoutLease.splice(0)) restoreLease(claim, minHoldMs);
    },
    reject: (error) => counter.reject(error),
  };
  for (const claim of nodeClaims) claim.sendRenew(handler, minHoldMs);
  return promise;
}

function restoreLease(claim: RedisClaim, minHoldMs: number): void {
  const isOpen = claim.client.claims.get(claim.request.owner) === claim && claim.phase !== 'released';
  if (!isOpen || !claim.isRestorable) return;
  claim.client.submit(claim.createOperation(COMMANDS.restoreWithQuorum, IGNORE_OUTCOME, minHoldMs));
}
