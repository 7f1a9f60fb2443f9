import { type ClaimOperation, getLeaseMs } from './claim-operation.js';
import { encodeLease, getSuccessorName } from './format.js';
import { getAdmittedClaims, getNodeNames, readQueue } from './queue.js';
import type { Tree } from './tree.js';

/** The entry that a claim has been given, and the zxid of that write. */
export interface ReassignedEntry {
  readonly entry: string;
  readonly zxid: number;
}

/**
 * Replaces the nodes of the holder `previousOwner` by an entry of the claim with the same sequence number, in one transaction,
 * so that every reading of the queue shows one of the two. Resolves to `undefined` if neither holds the key.
 *
 * A parked entry is no hold, because those who read a queue take a hold that has just vanished for one that is over.
 */
export async function reassignEntry(
  tree: Tree,
  path: string,
  previousOwner: string,
  claim: ClaimOperation,
  isPersistent: boolean,
): Promise<ReassignedEntry | undefined> {
  const data = encodeLease({ ms: getLeaseMs(claim, claim.ttlMs), name: claim.name, heldFor: 0 });
  for (;;) {
    const [, queue] = await Promise.all([tree.barrier(), readQueue(tree, path)]);
    const holders = getAdmittedClaims(queue).filter(({ hasEntry }) => hasEntry);
    const own = holders.find(({ owner }) => owner === claim.owner);
    const holder = own ?? holders.find(({ owner }) => owner === previousOwner);
    if (!holder) return undefined;

    const entry = own?.name ?? getSuccessorName(holder, claim.owner, isPersistent);
    const replaced = getNodeNames(holder).map((name) => `${path}/${name}`);
    const written = await (own
      ? tree.write(`${path}/${entry}`, data)
      : tree.replace(replaced, `${path}/${entry}`, data, isPersistent));
    if (written) return { entry, zxid: written.zxid };
  }
}
