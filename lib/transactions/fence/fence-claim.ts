import type { HeldKey, HeldLock } from '../../core/context/held-lock.js';
import { LockUsageError } from '../../errors.js';
import { type FenceRow, MAX_FENCE_KEY_BYTES } from './fence-sql.js';

/** One grant of a key, as the fence sees it. All calls that re-enter the grant share it. */
export interface FenceClaim extends FenceRow {
  /** The lock that received the grant. */
  readonly holder: HeldLock;
  /** A reader never raises the fence. */
  readonly isReader: boolean;
}

const claimsByGrant = new WeakMap<HeldKey, FenceClaim>();

/** Returns the claims of the keys of `locks`, without duplicates. */
export function getFenceClaims(locks: Iterable<HeldLock>): FenceClaim[] {
  const grants = new Set([...locks].flatMap(({ heldKeys }) => heldKeys.map(findGrant)));
  return [...grants].map((grant) => claimsByGrant.getOrInsertComputed(grant, createClaim));
}

/** True if no later holder has raised the fence above `claim`. A writer also needs its own raise to be stored. */
export function isClaimCurrent(claim: FenceClaim, row: FenceRow | undefined): boolean {
  if (claim.isReader) return row === undefined || row.token <= claim.token;
  return row?.token === claim.token && row.owner === claim.owner;
}

/** Creates and logs the error for something that the fence of `lock` cannot cover. */
export function createFenceUsageError(lock: HeldLock, problem: string): LockUsageError {
  return lock.runtime.reporter.reportError(new LockUsageError(`${lock.label} is fenced, but ${problem}`), lock);
}

function findGrant(heldKey: HeldKey): HeldKey {
  return heldKey.parent ? findGrant(heldKey.parent) : heldKey;
}

function createClaim({ holder, key, token, lease }: HeldKey): FenceClaim {
  const keyBytes = Buffer.from(holder.runtime.settings.prefix + key);
  if (keyBytes.length > MAX_FENCE_KEY_BYTES) {
    throw createFenceUsageError(holder, `its prefix and key exceed ${MAX_FENCE_KEY_BYTES} bytes. Shorten the prefix.`);
  }
  const owner = Buffer.from(lease.claim.owner).toString('hex');
  return { holder, key: keyBytes.toString('hex'), token, owner, isReader: lease.claim.mode === 'shared' };
}
