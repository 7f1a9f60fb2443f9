/** Reading and pruning the queue of one key. `path` is that of the key's node. */
import type { LockHolder } from '../../core/contract/store.js';
import type { ClaimOperation } from './claim-operation.js';
import { canAdmit } from '../kit/admission.js';
import { decodeLease, parseQueue, type StoredClaim } from './format.js';
import type { Tree } from './tree.js';

/** A claim that still counts. */
export interface LiveClaim extends StoredClaim {
  /** The ms left, where no session keeps the claim: it is parked, or only a hold is left of it. */
  readonly remainingMs?: number;
}

/** Reads a queue, in order, and deletes the holds and parked entries in it that are over. */
export async function readQueue(tree: Tree, path: string): Promise<LiveClaim[]> {
  const claims = parseQueue(await tree.getChildren(path));
  if (claims.every(({ hasEntry, parked }) => hasEntry && !parked)) return claims;

  const now = await tree.now();
  const timed = claims.map(async (claim): Promise<LiveClaim> => {
    if (claim.parked) return { ...claim, remainingMs: await readRemainingTicketMs(tree, `${path}/${claim.name}`, now) };
    return claim.hasEntry ? claim : { ...claim, remainingMs: await readRemainingHoldMs(tree, path, claim, now) };
  });
  const queue = await Promise.all(timed);
  if (queue.some(({ parked, remainingMs }) => parked && remainingMs === undefined)) return readQueue(tree, path);
  return queue.filter(({ remainingMs }) => remainingMs !== 0);
}

/** Reads a queue, and deletes the key's node if nothing is left in it. */
export async function pruneQueue(tree: Tree, path: string): Promise<LiveClaim[]> {
  const queue = await readQueue(tree, path);
  if (queue.length === 0) await tree.remove(path);
  return queue;
}

/** The claims that hold the key, or are about to learn that they do. */
export function getAdmittedClaims(queue: LiveClaim[]): LiveClaim[] {
  return queue.filter((claim, claimIndex) => canAdmit(claim, queue.slice(0, claimIndex)));
}

/** The claims that one must fit beside: those ahead of it, and those behind that got in with a larger `permits`. */
export function getConflictingClaims(queue: LiveClaim[], claimIndex: number): LiveClaim[] {
  const { permits } = queue[claimIndex];
  return queue.filter((other, index) => index < claimIndex || (other.permits > permits && index < other.permits));
}

/**
 * The fewest conflicting claims of which one must go before a claim can fit: the last that it cannot be beside at all, or else the
 * last `permits` of them. So a writer watches the claim before it, and a reader the last writer before it.
 */
export function getBlockingClaims(claim: ClaimOperation, conflictingClaims: LiveClaim[]): LiveClaim[] {
  const incompatibleClaim = conflictingClaims.findLast((other) => !canAdmit(claim, [other]));
  return incompatibleClaim ? [incompatibleClaim] : conflictingClaims.slice(-claim.permits);
}

/** The names of a claim's nodes, its entry first. */
export function getNodeNames({ name, hasEntry, holds }: StoredClaim): string[] {
  return [...(hasEntry ? [name] : []), ...holds.map((hold) => hold.name)];
}

/** ZooKeeper does not tell when a session was last heard of, so `expiresIn` is a running lease's whole length. */
export async function readHolders(tree: Tree, path: string, queue: LiveClaim[]): Promise<LockHolder[]> {
  if (queue.length === 0) return [];
  const now = await tree.now();
  const holders = getAdmittedClaims(queue).map(async (claim): Promise<LockHolder> => {
    const { text = '', writtenAt = now } = (await tree.read(`${path}/${getNodeNames(claim)[0]}`)) ?? {};
    const { ms, name, heldFor } = decodeLease(text);
    return {
      owner: claim.owner,
      expiresIn: claim.remainingMs ?? Math.max(ms, await readRemainingHoldMs(tree, path, claim, now)),
      ...(name !== undefined && { name }),
      ...(heldFor !== undefined && { heldFor: heldFor + Math.max(0, now - writtenAt) }),
    };
  });
  return (await Promise.all(holders)).filter((holder) => holder.expiresIn > 0);
}

/** Deletes all nodes of a holder. If there are any, it calls `onFound` first, as the connection may break after that. */
export async function removeHolder(tree: Tree, path: string, owner: string, onFound: () => void): Promise<void> {
  // Until a reading shows nothing of the owner, who may have added a hold before its entry went.
  for (;;) {
    const [, queue] = await Promise.all([tree.barrier(), pruneQueue(tree, path)]);
    const names = getAdmittedClaims(queue)
      .filter((claim) => claim.owner === owner)
      .flatMap(getNodeNames);
    if (names.length === 0) return;
    onFound();
    await Promise.all(names.map((name) => tree.remove(`${path}/${name}`)));
  }
}

/** The ms from `now`, on the leader's clock, until a claim's holds are over. Deletes them if that is 0. */
async function readRemainingHoldMs(tree: Tree, path: string, { holds }: StoredClaim, now: number): Promise<number> {
  const ends = holds.map(async ({ name, ms }) => ((await tree.read(`${path}/${name}`))?.writtenAt ?? -Infinity) + ms);
  const remainingMs = Math.max(now, ...(await Promise.all(ends))) - now;
  if (remainingMs === 0) await Promise.all(holds.map(({ name }) => tree.remove(`${path}/${name}`)));
  return remainingMs;
}

/**
 * The ms left of a parked entry, which is 0 only if this call deleted it. If someone else was first, they may have put
 * a new holder in its position, so there is no answer and the queue must be read again.
 */
async function readRemainingTicketMs(tree: Tree, entry: string, now: number): Promise<number | undefined> {
  const node = await tree.read(entry);
  if (!node) return undefined;
  const remainingMs = node.writtenAt + decodeLease(node.text).ms - now;
  if (remainingMs > 0) return remainingMs;
  return (await tree.remove(entry, node.version)) ? 0 : undefined;
}
