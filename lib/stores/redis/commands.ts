import type { AcquireResult, ClaimRequest } from '../../core/contract/store.js';
import { encodeArguments } from './encoding.js';
import { getErrorCode } from './errors.js';
import {
  type ClaimState,
  type Command,
  type CommandContext,
  IGNORE_OUTCOME,
  Operation,
  type OperationQueue,
  WAIT_MODE,
} from './operation.js';
import { decodeAcquireResult, HELD, isGrant, MISSING_IN_GRACE, type RawResult } from './reply.js';

/** The retry interval of a waiter that receives no notifications. */
const POLL_INTERVAL_MS = 40;

const LOADING_RESULT: AcquireResult = { status: 'retry-later', retryAfterMs: 100, reason: 'Redis is loading its data' };

type ClaimOperation<Result> = Operation<Result, ClaimState>;

const acquire: Command<AcquireResult> = {
  encode(operation, node) {
    const { request, queuePosition } = operation.claim;
    operation.claim.node = node;
    return encodeGrantRequest('acquire', operation, request.joinsQueue ? node.waitMode : WAIT_MODE.none, queuePosition);
  },
  complete: completeAcquire,
  isLeaseExpected: ({ claim }) => claim.phase !== 'queued',
  isLease: isGrant,
  isUncontended: ({ claim }) => isUncontendedMutex(claim),
  obsoleteResult: { status: 'busy' },
  recover: (error) => (getErrorCode(error) === 'LOADING' ? LOADING_RESULT : undefined),
};

const reassign: Command<AcquireResult> = {
  ...acquire,
  encode: (operation) => encodeGrantRequest('reassign', operation, operation.argument),
  isUncontended: undefined,
};

/** Recreates a lease that the server has lost. */
const restore: Command<boolean> = {
  encode: (operation) => encodeRestore(operation, computeLeaseMs(operation), false),
  complete: completeRenewal,
  isLeaseExpected: () => true,
  isLease: (result) => result === HELD,
  obsoleteResult: false,
};

/** Restores a lease that a Redlock majority has just renewed, which is also allowed after the grace period. */
const restoreWithQuorum: Command<boolean> = {
  ...restore,
  encode: (operation) => encodeRestore(operation, computeLeaseMs(operation), true),
};

const renew: Command<boolean> = {
  ...restore,
  encode: (operation) => encodeArguments('renew', computeLeaseMs(operation), operation.minHoldMs),
  complete(operation, result, epoch, node) {
    const canRestore = result === MISSING_IN_GRACE && isFromOtherEpoch(operation.claim, epoch) && !operation.isObsolete;
    if (canRestore) submitFollowUp(restore, operation, node);
    else completeRenewal(operation, result, epoch);
  },
};

/** Ends a lease that the server has lost. The key was protected if the lease can still be restored. */
const restoreAndRelease: Command<boolean> = {
  encode: (operation) => encodeRestore(operation, operation.minHoldMs, false),
  complete: (operation, result) => operation.resolve(result === HELD),
};

const release: Command<boolean> = {
  encode: ({ minHoldMs }) => encodeArguments('release', minHoldMs),
  complete(operation, result, epoch, node) {
    const canRestore = result === MISSING_IN_GRACE && isFromOtherEpoch(operation.claim, epoch);
    if (canRestore) submitFollowUp(restoreAndRelease, operation, node);
    else operation.resolve(result === HELD);
  },
  isUncontended: ({ claim, minHoldMs }) => minHoldMs === 0 && isUncontendedMutex(claim),
};

/** Runs any verb without a claim, and resolves to its raw result. */
const query: Command<RawResult, undefined> = {
  encode: ({ argument }) => argument,
  complete: (operation, result) => operation.resolve(result),
};

/** The commands that a client can submit. */
export const COMMANDS = { acquire, reassign, renew, restoreWithQuorum, release } as const;

/** Submits a verb that belongs to no claim. `values` are the verb and its arguments. */
export function runQuery<Result extends RawResult = RawResult>(
  queue: OperationQueue,
  redisKey: string,
  owner: string,
  ...values: unknown[]
): Promise<Result> {
  const handler = Promise.withResolvers<RawResult>();
  queue.submit(new Operation(query, redisKey, owner, undefined, handler, 0, 1, JSON.stringify(values)));
  return handler.promise as Promise<Result>;
}

/** Like `runQuery`, but ignores the outcome. */
export function sendQuery(queue: OperationQueue, redisKey: string, owner: string, ...values: unknown[]): void {
  queue.submit(new Operation(query, redisKey, owner, undefined, IGNORE_OUTCOME, 0, 1, JSON.stringify(values)));
}

/** Returns the time for which a grant or a renewal keeps the key. */
export function computeLeaseMs({ claim, minHoldMs }: Operation): number {
  return Math.max(claim?.request.ttlMs ?? 0, minHoldMs);
}

/** Returns the number of permits, or 0 for a shared claim. */
function getCapacity(request: ClaimRequest): number {
  return request.mode === 'shared' ? 0 : request.permits;
}

function isUncontendedMutex(claim: ClaimState): boolean {
  return getCapacity(claim.request) === 1 && !claim.hasWaited;
}

/** True if the claim was granted in another epoch, so a missing lease was lost and not ended deliberately. */
function isFromOtherEpoch(claim: ClaimState, epoch: number): boolean {
  return claim.lastToken > 0 && claim.epoch !== epoch;
}

function encodeGrantRequest(
  verb: string,
  operation: ClaimOperation<AcquireResult>,
  argument: string,
  queuePosition?: string,
): string {
  const { claim, minHoldMs, tokenCount } = operation;
  const capacity = getCapacity(claim.request);
  const leaseMs = String(computeLeaseMs(operation));
  const name = claim.request.name ?? '';
  return encodeArguments(verb, capacity, leaseMs, minHoldMs, tokenCount, name, argument, queuePosition);
}

function encodeRestore({ claim, minHoldMs }: ClaimOperation<boolean>, leaseMs: number, hasQuorum: boolean): string {
  const { request, lastToken, grantTime } = claim;
  const heldMs = Math.round(performance.now() - grantTime);
  const lease = [getCapacity(request), leaseMs, minHoldMs, String(lastToken), heldMs, request.name ?? ''];
  return JSON.stringify(['restore', ...lease, hasQuorum]);
}

function completeAcquire(
  operation: ClaimOperation<AcquireResult>,
  rawResult: RawResult,
  epoch: number,
  node: CommandContext,
): void {
  const { claim } = operation;
  const result = decodeAcquireResult(rawResult);
  if (result.status === 'granted') {
    claim.lastToken = result.token + result.tokenCount - 1;
    claim.epoch = epoch;
    claim.grantTime = operation.startTime;
  }
  if (result.status !== 'queued') return operation.resolve(result);

  // The waiter has lost its position, so it missed the notification that offered it the key.
  if (result.isNewWaiter && claim.phase === 'queued') node.pingSubscriber();
  if (!operation.isObsolete) claim.phase = 'queued';
  claim.hasWaited = true;
  const maxDelayMs = node.waitMode === WAIT_MODE.polling ? POLL_INTERVAL_MS : Infinity;
  const retryAfterMs = Math.min(result.retryAfterMs, maxDelayMs);
  operation.resolve({ status: 'busy', retryAfterMs, heartbeatMs: result.heartbeatMs });
}

function completeRenewal(operation: ClaimOperation<boolean>, result: RawResult, epoch: number): void {
  const { claim } = operation;
  if (result === HELD) claim.epoch = epoch;
  claim.isRestorable = isFromOtherEpoch(claim, epoch);
  operation.resolve(result === HELD);
}

function submitFollowUp(command: Command<boolean>, operation: ClaimOperation<boolean>, queue: OperationQueue): void {
  const { redisKey, claim, handler, minHoldMs } = operation;
  const followUp = new Operation(command, redisKey, claim.owner, claim, handler, minHoldMs);
  followUp.isResent = operation.isResent;
  queue.submit(followUp);
}
