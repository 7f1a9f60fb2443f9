import { sendQuery } from '../redis/commands.js';
import { encodeArguments } from '../redis/encoding.js';
import { type Command, IGNORE_OUTCOME, type Operation, type OperationHandler } from '../redis/operation.js';
import type { RedisClaim } from '../redis/redis-claim.js';
import { QuorumCounter } from './quorum-counter.js';

/** Ends the lease of one round, and keeps the claim's queue position. */
const UNDO_COMMAND: Command<unknown> = {
  encode: () => encodeArguments('undo'),
  complete: (operation) => repeatIfOutcomeUnknown(operation, 'undo'),
};

/** Releases on all nodes. Resolves to false if so many nodes had no lease that a majority cannot have had it. */
export function releaseQuorum(nodeClaims: readonly RedisClaim[], minHoldMs: number): Promise<boolean> {
  const resolvers = Promise.withResolvers<boolean>();
  const handler = new ReleaseHandler(new QuorumCounter(nodeClaims.length, resolvers, true));
  for (const claim of nodeClaims) claim.sendRelease(handler, minHoldMs);
  return resolvers.promise;
}

/** Ends the lease that the current round may have on one node. */
export function undoRound(claim: RedisClaim): void {
  claim.client.submit(claim.createOperation(UNDO_COMMAND, IGNORE_OUTCOME));
}

class ReleaseHandler implements OperationHandler<boolean> {
  constructor(private readonly counter: QuorumCounter) {}

  resolve(wasHeld: boolean, operation: Operation): void {
    repeatIfOutcomeUnknown(operation, 'release');
    // The first copy of a resent release may have ended the lease. That affects only this node's vote.
    this.counter.resolve(wasHeld || operation.isResent);
  }

  reject(error: unknown): void {
    this.counter.reject(error);
  }
}

/**
 * Repeats `operation` on its node after an abandoned request can no longer take the key there. The core cannot do this:
 * it knows no earlier round's owner, and disposes of the claim as soon as a majority has responded.
 */
function repeatIfOutcomeUnknown(operation: Operation, verb: 'undo' | 'release'): void {
  const { client, outcomeUnknownUntil } = operation.claim as RedisClaim;
  const { redisKey, owner, startTime, minHoldMs } = operation;
  if (outcomeUnknownUntil <= startTime) return;
  const repeatOperation = (): void => {
    const remainingHoldMs = Math.max(0, Math.ceil(startTime + minHoldMs - performance.now()));
    sendQuery(client, redisKey, owner, verb, ...(verb === 'release' ? [remainingHoldMs] : []));
  };
  setTimeout(repeatOperation, Math.max(0, outcomeUnknownUntil - performance.now()) + 1).unref();
}
