import { canAdmit } from '../kit/admission.js';
import type { AcquireResult, BusyResult, PermitMismatchResult, StoreContext } from '../../core/contract/store.js';
import type { ClaimOperation } from './claim-operation.js';
import {
  encodeLease,
  getEntryPrefix,
  getHoldName,
  MAX_SEQUENCE,
  parseQueue,
  computeTokens,
  type KeyNode,
  type StoredClaim,
} from './format.js';
import { reassignEntry } from './reassign.js';
import {
  getBlockingClaims,
  getNodeNames,
  readQueue,
  getConflictingClaims,
  pruneQueue,
  type LiveClaim,
} from './queue.js';
import { DeletionWatch } from './deletion-watch.js';
import type { WriteResult, Tree } from './tree.js';

let holdSerial = 0;

interface Lease {
  /** Its length. */
  readonly ms: number;
  readonly name: string | undefined;
  /** A moment of `performance.now()`. */
  readonly grantTime: number;
  readonly sessionId: Buffer;
}

/**
 * The nodes of one claim, and the steps that move them. Steps run one at a time. A connection may break in any of them, so
 * each notes what it may have done before it sends, and can start over.
 */
export class ClaimNodes {
  /** Set from the grant on. */
  private lease?: Lease;
  /** The entry's name, where it is known. */
  private entry?: string;
  private mayHaveEntry = false;
  private deleteWasSent = false;
  private readonly holds = new Set<string>();
  /** On the claims that keep a waiter out. */
  private readonly blockingClaims = new DeletionWatch(() => this.context.wake(this.owner));
  /** On a holder's own entry. */
  private readonly entryWatch = new DeletionWatch(() => this.context.recheck(this.owner));

  constructor(
    readonly node: KeyNode,
    private readonly owner: string,
    private readonly context: StoreContext,
  ) {}

  /** Whether the claim was granted, and has not left since. */
  get isGranted(): boolean {
    return this.lease !== undefined;
  }

  /** Whether the server may have a node of this claim. */
  get hasNodes(): boolean {
    return this.mayHaveEntry || this.holds.size > 0;
  }

  /** Makes one attempt. It resolves to `undefined` if it lost a race with someone else's progress and must be made again. */
  async acquire(tree: Tree, claim: ClaimOperation): Promise<AcquireResult | undefined> {
    if (!this.mayHaveEntry) return this.joinQueue(tree, claim);
    if (claim.joinsQueue && (await this.isStillBlocked(tree))) return this.createBusyResult();
    return this.checkQueue(tree, claim, tree.barrier());
  }

  /** Replaces the holder `previousOwner`. It resolves to `undefined` if it must be made again, as `acquire` does. */
  async reassignFrom(tree: Tree, previousOwner: string, claim: ClaimOperation): Promise<AcquireResult | undefined> {
    this.mayHaveEntry = true;
    this.entry = (await reassignEntry(tree, this.node.path, previousOwner, claim, false))?.entry;
    if (this.entry) return this.grant(tree, claim, this.entry);
    await this.removeEntry(tree);
    return { status: 'busy' };
  }

  /** Returns the ms for which the lease is sure to last from the call, or nothing if it is gone. */
  async renew(tree: Tree, claim: ClaimOperation): Promise<number | undefined> {
    const { lease, entry } = this;
    if (!lease || !entry || !lease.sessionId.equals(tree.session.sessionId)) return undefined;
    // Another server may have granted the session a shorter timeout.
    if (lease.ms > getMaxLeaseMs(tree)) return undefined;

    if (claim.minHoldMs > 0) await this.writeEntry(tree, entry, lease, claim.minHoldMs);
    if (!this.entryWatch.allExist(tree)) await this.entryWatch.start(tree, [this.getPath(entry)]);
    // The event of a deletion arrives before the answer to any later write.
    await tree.proveSession();
    return this.entryWatch.allExist(tree) ? Math.max(lease.ms, computeLeaseMs(tree, claim)) : undefined;
  }

  /** Makes the holds of a granted claim end `ms` from now, and those of any other at once. */
  async updateHolds(tree: Tree, ms: number): Promise<void> {
    if (ms > 0 && this.lease && this.entry) await this.writeEntry(tree, this.entry, this.lease, ms);
    else if (ms <= 0 || !this.lease) await this.removeHolds(tree, [...this.holds]);
  }

  /** Deletes the entry, and the key's node if that leaves it empty. Resolves to true if the claim may have held the key. */
  async removeEntry(tree: Tree): Promise<boolean> {
    this.unwatch();
    if (this.mayHaveEntry && !this.entry) {
      const [, children] = await Promise.all([tree.barrier(), tree.getChildren(this.node.path)]);
      this.entry = parseQueue(children).find(this.isOwnEntry)?.name;
    }
    const isResent = this.deleteWasSent;
    this.deleteWasSent = true;
    const [removed] = await Promise.all([
      this.entry !== undefined && tree.remove(this.getPath(this.entry)),
      tree.remove(this.node.path),
    ]);
    const held = this.isGranted && (removed || isResent);
    this.resetEntry();
    return held;
  }

  /**
   * A free key is taken by creating its node together with the entry. Otherwise the queue is read first, so that a claim
   * that is refused leaves no trace in it.
   */
  private async joinQueue(tree: Tree, claim: ClaimOperation): Promise<AcquireResult | undefined> {
    this.mayHaveEntry = true;
    this.entry = await tree.createQueue(this.node, getEntryPrefix(claim));
    if (this.entry) return this.grant(tree, claim, this.entry);
    this.mayHaveEntry = false;

    const queue = await pruneQueue(tree, this.node.path);
    if (queue.length === 0) return undefined;
    if (queue.some((other) => other.sequence > MAX_SEQUENCE)) return { status: 'busy' };
    const rejection = getRejection(claim, queue.filter(this.isOther));
    if (rejection) return rejection;

    this.mayHaveEntry = true;
    return this.checkQueue(tree, claim, tree.createEntry(this.node, getEntryPrefix(claim)));
  }

  /** Reads the queue right behind a write, and acts on it. The owner in its name finds an entry whose reply was lost. */
  private async checkQueue(
    tree: Tree,
    claim: ClaimOperation,
    write: Promise<void>,
  ): Promise<AcquireResult | undefined> {
    const [, queue] = await Promise.all([write, readQueue(tree, this.node.path)]);
    const position = queue.findIndex(this.isOwnEntry);
    if (position < 0) return void this.resetEntry();
    this.entry = queue[position].name;

    const conflictingClaims = this.isGranted ? [] : getConflictingClaims(queue, position).filter(this.isOther);
    const rejection = getRejection(claim, conflictingClaims);
    if (rejection) return this.removeEntry(tree).then(() => rejection);
    if (canAdmit(claim, conflictingClaims)) return this.grant(tree, claim, this.entry);

    const blockingClaims = getBlockingClaims(claim, conflictingClaims);
    const paths = blockingClaims.map((other) => this.getPath(getNodeNames(other)[0]));
    await this.blockingClaims.start(
      tree,
      paths,
      Math.min(...blockingClaims.map((other) => other.remainingMs ?? Infinity)),
    );
    return this.blockingClaims.allExist(tree) ? this.createBusyResult() : undefined;
  }

  /**
   * The write shows that the entry is still there, and its zxid orders the grants. It always follows another write of
   * the same operation, so that the two prove the session as `proveSession` does.
   */
  private async grant(tree: Tree, claim: ClaimOperation, entry: string): Promise<AcquireResult | undefined> {
    const ms = computeLeaseMs(tree, claim);
    const grantTime = this.lease?.grantTime ?? performance.now();
    const lease = { ms, name: claim.name, grantTime, sessionId: tree.session.sessionId };
    this.blockingClaims.stop();
    const [written] = await Promise.all([
      this.writeEntry(tree, entry, lease, claim.minHoldMs),
      this.entryWatch.start(tree, [this.getPath(entry)]),
    ]);
    if (!written?.own || !this.entryWatch.allExist(tree)) return void (await this.removeEntry(tree));
    const tokens = computeTokens(written.zxid, claim.tokenCount);
    this.lease = lease;
    return { status: 'granted', ...tokens, ttlMs: ms };
  }

  /** Writes to the entry. With `minHold`, a new hold comes with that write and replaces the older ones. */
  private async writeEntry(
    tree: Tree,
    entry: string,
    lease: Lease,
    minHoldMs: number,
  ): Promise<WriteResult | undefined> {
    const data = encodeLease({ ...lease, heldFor: Math.floor(performance.now() - lease.grantTime) });
    if (minHoldMs <= 0) return tree.write(this.getPath(entry), data);
    const older = [...this.holds];
    const hold = getHoldName(entry, ++holdSerial, Math.ceil(minHoldMs));
    this.holds.add(hold);
    const written = await tree.write(this.getPath(entry), data, this.getPath(hold));
    if (written) await this.removeHolds(tree, older);
    return written;
  }

  private async removeHolds(tree: Tree, names: string[]): Promise<void> {
    await Promise.all(names.map((name) => tree.remove(this.getPath(name))));
    names.forEach((name) => this.holds.delete(name));
  }

  /** The watches know the answer, unless their connection has died. One small read rules that out. */
  private async isStillBlocked(tree: Tree): Promise<boolean> {
    if (!this.entry || !this.blockingClaims.allExist(tree)) return false;
    return (await tree.read(this.getPath(this.entry))) !== undefined && this.blockingClaims.allExist(tree);
  }

  private createBusyResult(): BusyResult {
    const retryAfterMs = this.blockingClaims.getRemainingMs();
    return retryAfterMs === Infinity ? { status: 'busy' } : { status: 'busy', retryAfterMs };
  }

  /** Stops listening for deletions. A renewal or an attempt starts that again. */
  unwatch(): void {
    this.blockingClaims.stop();
    this.entryWatch.stop();
  }

  private resetEntry(): void {
    this.unwatch();
    this.lease = this.entry = undefined;
    this.mayHaveEntry = this.deleteWasSent = false;
  }

  private readonly isOwnEntry = ({ owner, hasEntry }: StoredClaim): boolean => owner === this.owner && hasEntry;

  /** A hold from a grant that never arrived must not keep out its own claim. */
  private readonly isOther = (other: StoredClaim): boolean => other.owner !== this.owner;

  private getPath(name: string): string {
    return `${this.node.path}/${name}`;
  }
}

/** The answer for a claim that can neither hold the key beside the conflicting claims nor wait for them. */
function getRejection(
  claim: ClaimOperation,
  conflictingClaims: LiveClaim[],
): BusyResult | PermitMismatchResult | undefined {
  const otherKind = conflictingClaims.find(({ permits }) => isSemaphore(permits) !== isSemaphore(claim.permits));
  if (otherKind) return { status: 'permit-mismatch', permits: otherKind.permits };
  return claim.joinsQueue || canAdmit(claim, conflictingClaims) ? undefined : { status: 'busy' };
}

function isSemaphore(permits: number): boolean {
  return permits > 1;
}

/**
 * Half of the session timeout. A follower reports contact to the leader every half tick, which is at most a quarter
 * of the timeout, and a connection lets at most another quarter pass without contact.
 */
function getMaxLeaseMs(tree: Tree): number {
  return Math.floor(tree.session.sessionTimeout / 2);
}

function computeLeaseMs(tree: Tree, claim: ClaimOperation): number {
  return Math.min(claim.ttlMs, getMaxLeaseMs(tree));
}
