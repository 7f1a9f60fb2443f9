import pLimit from 'p-limit';
import { type AcquireResult, getClientId, type StoreContext, WAITER_TIMEOUT_MS } from '../../core/contract/store.js';
import { type ClaimOperation, getLeaseMs } from './claim-operation.js';
import { getEntryPrefix, getKeyNode, computeTokens, type KeyNode } from './format.js';
import { reassignEntry } from './reassign.js';
import { removeHolder } from './queue.js';
import type { Session } from './session.js';
import type { Sweeper } from './sweeper.js';
import { ClaimNodes } from './claim-nodes.js';
import type { Tree } from './tree.js';
import { OperationOrder } from './operation-order.js';

/** How many claims join, or leave, at once: enough to keep the server busy, and few enough not to delay a renewal. */
const CONCURRENCY = 64;

/** The ms between attempts to delete a claim's nodes. */
const RETRY_DELAY_MS = 100;

/**
 * A session ends in one transaction that names all its ephemeral nodes. Servers cannot pass on or replay one of more
 * than 2 MiB by default, which takes the ensemble down.
 */
const MAX_PATH_BYTES = 1_800_000;
/** A length field, a slash and a sequence number. */
const PATH_OVERHEAD = 15;

type Attempt = (nodes: ClaimNodes, tree: Tree) => Promise<AcquireResult | undefined>;

interface TrackedClaim {
  readonly nodes: ClaimNodes;
  readonly pathBytes: number;
  /** Removes the claim's nodes, unless another operation replaces it first. */
  timer?: NodeJS.Timeout;
  /** True from the start of a release, which may be retried in the background. */
  isReleased?: boolean;
}

/** The claims of one session. The server keeps their nodes as long as the session, so their leases are timed here. */
export class Claims {
  private readonly byOwner = new Map<string, TrackedClaim>();
  private readonly order = new OperationOrder();
  private readonly limitJoining = pLimit(CONCURRENCY);
  private readonly limitLeaving = pLimit(CONCURRENCY);
  private pathBytes = 0;

  constructor(
    private readonly session: Session,
    private readonly sweeper: Sweeper,
    private readonly context: StoreContext,
  ) {}

  /** See `Claim.acquire`. */
  acquire(claim: ClaimOperation): Promise<AcquireResult> {
    const deadline = this.session.deadline();
    return this.order.run('acquire', claim, () => {
      const runUntilDecided = (): Promise<AcquireResult> =>
        this.runUntilDecided(claim, deadline, (nodes, tree) => nodes.acquire(tree, claim));
      return this.byOwner.has(claim.owner) ? runUntilDecided() : this.limitJoining(runUntilDecided);
    });
  }

  /** See `Claim.reassign`. */
  reassign(previousOwner: string, claim: ClaimOperation): Promise<AcquireResult> {
    const deadline = this.session.deadline();
    return this.order.run('reassign', claim, async () => {
      const previousHolder = previousOwner === claim.owner ? undefined : this.byOwner.get(previousOwner);
      // The deletion of its entry is no loss to report.
      previousHolder?.nodes.unwatch();
      const result = await (this.isTicketOwner(claim)
        ? this.reassignToTicket(previousOwner, claim, deadline)
        : this.runUntilDecided(claim, deadline, (nodes, tree) => nodes.reassignFrom(tree, previousOwner, claim)));
      if (previousHolder && result.status === 'granted') this.untrack(previousOwner, previousHolder);
      return result;
    });
  }

  /** See `StoreConnection.forceRelease`. */
  async forceRelease(key: string, owner: string): Promise<boolean> {
    let found = false;
    await this.session.run((tree) => removeHolder(tree, this.getKeyNode(key).path, owner, () => (found = true)));
    return found;
  }

  /** Where a key is kept. */
  getKeyNode(key: string): KeyNode {
    return getKeyNode(this.session.root, this.context.prefix + key);
  }

  /** See `Claim.renew`. */
  renew(claim: ClaimOperation): Promise<boolean> {
    const deadline = this.session.deadline();
    return this.order.run('renew', claim, async () => {
      const tracked = this.byOwner.get(claim.owner);
      if (!tracked || tracked.isReleased) return false;
      const ms = await this.session.run((tree) => tracked.nodes.renew(tree, claim), deadline);
      if (ms !== undefined) this.scheduleRemoval(claim, tracked, getLeaseMs(claim, ms));
      return ms !== undefined;
    });
  }

  /** See `Claim.release`. If it fails, it goes on trying in the background. */
  release(claim: ClaimOperation): Promise<boolean> {
    const heldUntil = performance.now() + claim.minHoldMs;
    const deadline = this.session.deadline();
    return this.order.run('release', claim, async () => {
      if (this.isTicketOwner(claim)) {
        if (claim.minHoldMs === 0) return this.forceRelease(claim.key, claim.owner);
        return (await this.reassignToTicket(claim.owner, { ...claim, ttlMs: 0 }, deadline)).status === 'granted';
      }
      const tracked = this.byOwner.get(claim.owner);
      if (!tracked) return false;
      tracked.isReleased = true;
      return this.removeNodes(claim, tracked, heldUntil, deadline);
    });
  }

  /** Stops all timers. */
  close(): void {
    this.byOwner.forEach(({ timer }) => clearTimeout(timer));
  }

  /** Whether the claim's owner belongs to no session, so that its lease must outlast this one. */
  private isTicketOwner({ owner }: ClaimOperation): boolean {
    return !this.byOwner.has(owner) && getClientId(owner) !== this.context.clientId;
  }

  private async reassignToTicket(
    previousOwner: string,
    claim: ClaimOperation,
    deadline: number,
  ): Promise<AcquireResult> {
    const { path } = this.getKeyNode(claim.key);
    try {
      const parked = await this.session.run((tree) => reassignEntry(tree, path, previousOwner, claim, true), deadline);
      return parked ? { status: 'granted', ...computeTokens(parked.zxid, claim.tokenCount) } : { status: 'busy' };
    } finally {
      this.sweeper.schedulePrune(path, performance.now() + getLeaseMs(claim, claim.ttlMs));
    }
  }

  /** Repeats an attempt until it has a result, then starts the timer of the lease or the waiter. */
  private async runUntilDecided(claim: ClaimOperation, deadline: number, attempt: Attempt): Promise<AcquireResult> {
    const tracked = this.byOwner.get(claim.owner) ?? this.track(claim);
    let result: AcquireResult | undefined;
    tracked.isReleased = false;
    try {
      while (!result) result = await this.session.run((tree) => attempt(tracked.nodes, tree), deadline);
      return result;
    } finally {
      if (result?.status === 'granted')
        this.scheduleRemoval(claim, tracked, getLeaseMs(claim, result.ttlMs ?? claim.ttlMs));
      else if (!tracked.nodes.hasNodes) this.untrack(claim.owner, tracked);
      else if (!tracked.nodes.isGranted) this.scheduleRemoval(claim, tracked, WAITER_TIMEOUT_MS);
    }
  }

  /** Deletes a claim's entry. Its holds then last to `heldUntil`, or as they are if that is not given. */
  private async removeNodes(
    claim: ClaimOperation,
    tracked: TrackedClaim,
    heldUntil?: number,
    deadline: number = this.session.deadline(),
  ): Promise<boolean> {
    const { nodes } = tracked;
    const removeEntry = async (tree: Tree): Promise<boolean> => {
      if (heldUntil !== undefined) await nodes.updateHolds(tree, heldUntil - performance.now());
      return nodes.removeEntry(tree);
    };
    try {
      const held = await this.limitLeaving(() => this.session.run(removeEntry, deadline));
      if (nodes.hasNodes) this.sweeper.schedulePrune(nodes.node.path, heldUntil ?? 0);
      this.untrack(claim.owner, tracked);
      return held;
    } catch (error) {
      this.scheduleRemoval(claim, tracked, RETRY_DELAY_MS, heldUntil);
      throw error;
    }
  }

  /** Leaves a claim's nodes alone for `ms`, then removes them. */
  private scheduleRemoval(claim: ClaimOperation, tracked: TrackedClaim, ms: number, heldUntil?: number): void {
    clearTimeout(tracked.timer);
    if (this.session.isClosed) return;
    const timer = setTimeout(() => {
      const removeIfStillDue = async (): Promise<unknown> =>
        tracked.timer === timer && this.removeNodes(claim, tracked, heldUntil);
      this.order.run('release', claim, removeIfStillDue).catch(() => {});
    }, ms);
    tracked.timer = timer;
  }

  private track(claim: ClaimOperation): TrackedClaim {
    const node = this.getKeyNode(claim.key);
    const pathBytes = Buffer.byteLength(node.path) + getEntryPrefix(claim).length + PATH_OVERHEAD;
    if (this.pathBytes + pathBytes > MAX_PATH_BYTES) {
      throw new Error(`One ZooKeeper session cannot safely keep more than these ${this.byOwner.size} locks at once`);
    }
    const tracked = { nodes: new ClaimNodes(node, claim.owner, this.context), pathBytes };
    this.pathBytes += pathBytes;
    this.byOwner.set(claim.owner, tracked);
    return tracked;
  }

  private untrack(owner: string, tracked: TrackedClaim): void {
    clearTimeout(tracked.timer);
    tracked.timer = undefined;
    this.pathBytes -= tracked.pathBytes;
    this.byOwner.delete(owner);
  }
}
