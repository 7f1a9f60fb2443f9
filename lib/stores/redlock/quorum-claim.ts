import type { AcquireResult, Claim, ClaimRequest, StoreConnection } from '../../core/contract/store.js';
import { LockUsageError } from '../../errors.js';
import type { RedisClaim } from '../redis/redis-claim.js';
import { AcquireRound } from './acquire.js';
import type { NodeGroup } from './node-group.js';
import { releaseQuorum } from './release.js';
import { renewQuorum } from './renew.js';
import { SplitVoteDetector } from './split-vote.js';

/**
 * One claim on all nodes. It has no `outcomeUnknownUntil`, because an outcome is unknown for one node only, and must not
 * make the core distrust the result of a majority. See `release.ts`.
 */
export class QuorumClaim implements Claim {
  readonly nodeClaims: readonly RedisClaim[];
  private roundNumber = 0;
  private round?: AcquireRound;
  private isReleased = false;
  private splitVoteDetector?: SplitVoteDetector;

  constructor(
    readonly group: NodeGroup,
    private readonly request: ClaimRequest,
    private readonly connection: Pick<StoreConnection, 'forceRelease'>,
  ) {
    // If the nodes ordered their waiters differently, each could prefer another and none would get a majority.
    const queuePosition = String(Date.now() * 1_000);
    this.nodeClaims = group.nodes.map((node) => node.createClaim(request, queuePosition));
  }

  acquire(minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    const { request } = this;
    if (request.mode === 'shared' || request.permits > 1) return Promise.reject(createUnsupportedError(request));
    const result = this.startRound(minHoldMs, tokenCount);
    return request.joinsQueue ? result : this.detectSplitVote(result);
  }

  reassign(previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    return this.startRound(minHoldMs, 1, previousOwner);
  }

  renew(minHoldMs: number): Promise<boolean> {
    return renewQuorum(this.nodeClaims, minHoldMs);
  }

  release(minHoldMs: number): Promise<boolean> {
    // A second claim for the owner does not know the round number with which the lease is stored.
    if (!this.round) return Promise.resolve(this.connection.forceRelease(this.request.key, this.request.owner));
    this.isReleased = true;
    this.round.cancel();
    return releaseQuorum(this.nodeClaims, minHoldMs);
  }

  [Symbol.dispose](): void {
    for (const claim of this.nodeClaims) claim[Symbol.dispose]();
  }

  /** Gives the next round its own stored owner. */
  advanceRound(): void {
    const owner = `${this.request.owner}#${++this.roundNumber}`;
    for (const claim of this.nodeClaims) {
      claim.owner = owner;
      claim.lastToken = claim.epoch = 0;
    }
  }

  /** A waiter repeats a split vote by itself. A single attempt would report it as "busy", and nobody would run. */
  private async detectSplitVote(round: Promise<AcquireResult>): Promise<AcquireResult> {
    const startTime = performance.now();
    const result = await round;
    if (result.status !== 'busy' || this.isReleased) return result;
    return (this.splitVoteDetector ??= new SplitVoteDetector(this.group, this.request.key)).classify(result, startTime);
  }

  private startRound(minHoldMs: number, tokenCount: number, previousOwner?: string): Promise<AcquireResult> {
    this.round?.cancel();
    this.isReleased = false;
    this.round = new AcquireRound(this, previousOwner);
    return this.round.start(minHoldMs, tokenCount);
  }
}

/** Returns the claim's owner for the stored owner of one of its rounds. */
export function stripRoundNumber(storedOwner: string): string {
  return storedOwner.replace(/#\d+$/, '');
}

function createUnsupportedError({ mode }: ClaimRequest): LockUsageError {
  const reason = mode === 'shared' ? "mode 'shared' is not available" : '"permits" is unsound on a majority vote';
  return new LockUsageError(
    `Redlock has exclusive locks only: ${reason}. Use RedisLockStore, PostgreSQL or ZooKeeper for it.`,
  );
}
