import {
  type AcquireResult,
  type BusyResult,
  type Grant,
  type RetryLaterResult,
  WAITER_HEARTBEAT_MS,
} from '../../core/contract/store.js';
import { Operation, type OperationHandler } from '../redis/operation.js';
import type { RedisClaim } from '../redis/redis-claim.js';
import type { NodeGroup } from './node-group.js';
import { createQuorumError, QuorumCounter, type QuorumHandler } from './quorum-counter.js';
import { undoRound } from './release.js';

/** After a majority has responded without a quorum, a node is ignored once it has been silent for this long. */
const STALLED_NODE_TIMEOUT_MS = 50;

/** After a split vote, each competitor retries after a random delay of up to this. */
const MAX_SPLIT_VOTE_DELAY_MS = 10;

/** What a round needs from its claim. */
interface RoundClaim {
  readonly group: NodeGroup;
  /** In the order of `group.nodes`. */
  readonly nodeClaims: readonly RedisClaim[];
  /** Changes the stored owner, so that a late undo of this round cannot end the lease of the next. */
  advanceRound(): void;
}

/** One attempt to acquire the key on a majority of the nodes: first the vote, then the confirmation of its token. */
export class AcquireRound implements OperationHandler<AcquireResult> {
  private readonly resolvers = Promise.withResolvers<AcquireResult>();
  private phase: 'voting' | 'confirming' | 'ended' = 'voting';
  /** Each node's response, by index: `null` for an error, and `undefined` while it is pending. */
  private readonly results: (AcquireResult | null | undefined)[];
  private successCount = 0;
  private responseCount = 0;
  private errors?: unknown[];
  /** The grant with the highest token. */
  private grant?: Grant;
  private timer?: NodeJS.Timeout;

  /** @param previousOwner The holder to replace, for `reassign`. */
  constructor(
    private readonly claim: RoundClaim,
    private readonly previousOwner?: string,
  ) {
    this.results = claim.nodeClaims.map(() => undefined);
  }

  start(minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    for (const claim of this.claim.nodeClaims) claim.sendAcquire(this, minHoldMs, tokenCount, this.previousOwner);
    return this.resolvers.promise;
  }

  /** Ends a round that the core no longer awaits. The owner is unchanged, so its grants are acquired again or released. */
  cancel(): void {
    if (this.phase === 'ended') return;
    this.end();
    this.resolvers.resolve({ status: 'busy' });
  }

  resolve(result: AcquireResult, operation: Operation): void {
    if (this.phase !== 'voting') return;
    this.responseCount++;
    if (result.status === 'granted') {
      this.successCount++;
      if (result.token > (this.grant?.token ?? 0)) this.grant = result;
    }
    this.recordVote(operation, result);
  }

  reject(error: unknown, operation: Operation): void {
    if (this.phase !== 'voting') return;
    (this.errors ??= []).push(error);
    this.recordVote(operation, null);
  }

  /** Completes the round with the outcome of its confirmation. */
  onConfirmation(isHeld: boolean): void {
    if (this.phase === 'ended') return;
    if (!isHeld) return this.abortRound();
    this.end();
    const grant = this.grant!;
    const now = performance.now();
    // A renewal can then restore the lease on a node that did not grant it.
    for (const claim of this.claim.nodeClaims) {
      claim.lastToken = grant.token + grant.tokenCount - 1;
      claim.grantTime = now;
    }
    this.resolvers.resolve(grant);
  }

  /** A node has failed since it voted. The next round shows whether the others form a quorum. */
  onConfirmationError(error: unknown): void {
    if (this.phase === 'ended') return;
    const reason = (error as Error).message;
    this.abortRound(undefined, [{ status: 'retry-later', retryAfterMs: MAX_SPLIT_VOTE_DELAY_MS, reason }]);
  }

  private recordVote(operation: Operation, result: AcquireResult | null): void {
    const { results, errors } = this;
    const { nodes, quorumSize } = this.claim.group;
    results[this.claim.nodeClaims.indexOf(operation.claim as RedisClaim)] = result;
    if (this.successCount >= quorumSize) return this.confirmToken(this.grant!);
    if (errors && errors.length > nodes.length - quorumSize) {
      return this.abortRound(createQuorumError(errors, nodes.length));
    }
    if (this.responseCount < quorumSize) return;
    // A reassignment is tried only once, so it waits for every node that could still decide it.
    const timeoutMs = this.previousOwner === undefined ? STALLED_NODE_TIMEOUT_MS : Infinity;
    const now = performance.now();
    const pendingNodes = nodes.filter(
      (node, index) => results[index] === undefined && node.getSilenceMs(now) <= timeoutMs,
    );
    if (this.successCount + pendingNodes.length < quorumSize) this.abortRound();
    else if (timeoutMs < Infinity) this.timer ??= setTimeout(() => this.abortRound(), timeoutMs);
  }

  /**
   * Writes the highest token back to a majority while the claim holds the key there. Otherwise the next majority might
   * not include the node that issued it, and could choose a lower one.
   */
  private confirmToken(grant: Grant): void {
    const { group, nodeClaims } = this.claim;
    clearTimeout(this.timer);
    this.phase = 'confirming';
    const duplicateNodeError = group.getDuplicateNodeError();
    if (duplicateNodeError) return this.abortRound(duplicateNodeError);
    group.highestToken = Math.max(group.highestToken, grant.token + grant.tokenCount - 1);
    const counter = new QuorumCounter(nodeClaims.length, new ConfirmationHandler(this));
    for (const { client, redisKey, owner } of nodeClaims) {
      client.submit(new Operation(group.confirmCommand, redisKey, owner, undefined, counter));
    }
  }

  /** Ends the round without a grant: with `error`, or else with the result that the votes give. */
  private abortRound(error?: Error, retryResults?: RetryLaterResult[]): void {
    this.end();
    const result = error ? undefined : this.computeResult(retryResults);
    // The grants of an undecided reassignment are all that remains of the lease, so they are kept for the next attempt.
    if (this.previousOwner === undefined || result?.status === 'busy') this.undoGrants();
    if (result) this.resolvers.resolve(result);
    else this.resolvers.reject(error);
  }

  /** Undoes the round on every node that has granted it or still may. */
  private undoGrants(): void {
    this.claim.nodeClaims.forEach((claim, index) => {
      const result = this.results[index];
      if (!result || result.status === 'granted' || claim.outcomeUnknownUntil > 0) undoRound(claim);
    });
    this.claim.advanceRound();
  }

  /** The key is busy only if the nodes that refused it preclude a quorum, or no node has replied `retry-later`. */
  private computeResult(
    retryResults: RetryLaterResult[] = this.results.filter((result) => result?.status === 'retry-later'),
  ): AcquireResult {
    const { nodes, quorumSize } = this.claim.group;
    const busyResults = this.results.flatMap((result): BusyResult[] => {
      if (result?.status === 'permit-mismatch') return [{ status: 'busy' }];
      return result?.status === 'busy' ? [result] : [];
    });
    if (retryResults.length > 0 && busyResults.length <= nodes.length - quorumSize) {
      return retryResults.reduce((first, other) => (other.retryAfterMs < first.retryAfterMs ? other : first));
    }
    const isSplitVote = this.successCount > 0;
    if (isSplitVote) return { status: 'busy', retryAfterMs: Math.random() * MAX_SPLIT_VOTE_DELAY_MS };
    return {
      status: 'busy',
      retryAfterMs: Math.min(...busyResults.map(({ retryAfterMs = Infinity }) => retryAfterMs)),
      heartbeatMs: Math.min(...busyResults.map(({ heartbeatMs = WAITER_HEARTBEAT_MS }) => heartbeatMs)),
    };
  }

  private end(): void {
    clearTimeout(this.timer);
    this.phase = 'ended';
  }
}

class ConfirmationHandler implements QuorumHandler {
  constructor(private readonly round: AcquireRound) {}

  resolve(isHeld: boolean): void {
    this.round.onConfirmation(isHeld);
  }

  reject(error: unknown): void {
    this.round.onConfirmationError(error);
  }
}
