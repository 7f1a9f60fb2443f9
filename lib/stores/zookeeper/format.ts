/**
 * The stored format, which other releases rely on:
 *
 *     <chroot>/nestjs-locked/<bucket>/<key>/<entry>                  ephemeral: a holder or a waiter
 *     <chroot>/nestjs-locked/<bucket>/<key>/<entry>~<serial>~<ms>    persistent: its `minHold`
 *
 * An entry is `<s|x><permits>~<owner>~<sequence>`. Its data is empty until the grant, and then describes the lease.
 * A parked entry keeps a lock that is being transferred. It is persistent, and has a 0 before its permits.
 */
import { createHash } from 'node:crypto';
import type { ClaimRequest, Grant } from '../../core/contract/store.js';

/** The node under the chroot that holds all else. */
export const ROOT = '/nestjs-locked';

/** ZooKeeper lists a node's children in one packet, so keys are spread over several nodes. */
export const BUCKETS = [...'0123456789abcdef'];

/** The counter of a key's node overflows at 2^31. Past this nobody joins, so that the node empties and is replaced. */
export const MAX_SEQUENCE = 2_000_000_000;

const MAX_KEY_NAME_LENGTH = 128;
const HASHED = '#';
const CHILD =
  /^(?<entry>(?<mode>[sx])(?<parked>0)?(?<permits>\d+)~(?<owner>[^~]+)~(?<sequence>\d{10}))(?:~\d+~(?<ms>\d+))?$/;

/** After these decimal places, further digits no longer change the value of a number. */
const PADDING = `.${'0'.repeat(20)}`;
/** The server closes the connection on a packet above 1 MB. */
const MAX_NAME_LENGTH = 10_000;

const TOKENS_PER_ZXID = 64;
/** From here on, after 16,384 elections, a zxid is worth one token, so that tokens stay safe integers for longer. */
const FIRST_DENSE_ZXID = 2 ** 46;

/** The node of a key, whose children are its queue. */
export interface KeyNode {
  readonly path: string;
  /** The key, where the name does not tell it. */
  readonly data: Buffer | undefined;
}

/** A node that keeps a claim in the queue for `ms` from its creation, whatever becomes of the owner. */
export interface Hold {
  readonly name: string;
  readonly ms: number;
}

/** What one claim has in a key's queue: its entry, its holds, or both. */
export interface StoredClaim extends Pick<ClaimRequest, 'mode' | 'permits' | 'owner'> {
  /** The name of the entry. */
  readonly name: string;
  readonly sequence: number;
  readonly parked: boolean;
  hasEntry: boolean;
  holds: Hold[];
}

/** What the data of a granted entry, or of a hold, says. Release 0.1 stored only `ms`. */
export interface LeaseData {
  /** The length of the lease. */
  readonly ms: number;
  readonly name?: string;
  /** The ms between the grant and this write. */
  readonly heldFor?: number;
}

/** Where a key, with its prefix, is kept. */
export function getKeyNode(root: string, key: string): KeyNode {
  const hash = createHash('sha256').update(key).digest('hex');
  const name = encodeURIComponent(key).replaceAll('%3A', ':').replace(/^\./, '%2E');
  return name.length <= MAX_KEY_NAME_LENGTH
    ? { path: `${root}/${hash[0]}/${name}`, data: undefined }
    : { path: `${root}/${hash[0]}/${HASHED}${hash}`, data: Buffer.from(key) };
}

/** The key that a node's name stands for, or `undefined` if the key is in the node's data. */
export function decodeKeyName(name: string): string | undefined {
  return name.startsWith(HASHED) ? undefined : decodeURIComponent(name);
}

/** The name of a claim's entry, up to the sequence number that the server appends. */
export function getEntryPrefix(
  { mode, permits, owner }: Pick<ClaimRequest, 'mode' | 'permits' | 'owner'>,
  parked = false,
): string {
  return `${mode === 'shared' ? 's' : 'x'}${parked ? 0 : ''}${permits}~${owner.replaceAll('/', ',')}~`;
}

/** The name of an entry that takes over a holder's position in the queue. */
export function getSuccessorName(holder: StoredClaim, owner: string, parked: boolean): string {
  return getEntryPrefix({ ...holder, owner }, parked) + String(holder.sequence).padStart(10, '0');
}

/** Release 0.1 reads the data as a number. So the other fields follow as decimal places: JSON, three digits a byte. */
export function encodeLease({ ms, name, heldFor }: LeaseData): string {
  const json = Buffer.from(JSON.stringify({ name: name?.slice(0, MAX_NAME_LENGTH), heldFor }));
  return Math.ceil(ms) + PADDING + Array.from(json, (byte) => String(byte).padStart(3, '0')).join('');
}

/** The reverse of `encodeLease`. For an entry that still waits, `ms` is 0. */
export function decodeLease(text: string): LeaseData {
  const [ms, digits] = text.split(PADDING);
  const json = digits ? Buffer.from(digits.match(/.../g)!.map(Number)).toString() : '{}';
  return { ...(JSON.parse(json) as object), ms: Number(ms) };
}

/** A hold is never changed, and its serial keeps its name from being used again: whoever finds it over may delete it. */
export function getHoldName(entry: string, serial: number, ms: number): string {
  return `${entry}~${serial}~${ms}`;
}

/** Reads the children of a key's node as claims, in order. */
export function parseQueue(children: string[]): StoredClaim[] {
  const claims = new Map<string, StoredClaim>();
  for (const child of children) {
    const parts = CHILD.exec(child)?.groups;
    // It may be a claim in another format, so passing over it could admit a second holder.
    if (!parts) throw new Error(`The lock's node has a child that is not a claim: ${JSON.stringify(child)}`);
    const claim: StoredClaim = claims.get(parts.entry) ?? {
      name: parts.entry,
      mode: parts.mode === 's' ? 'shared' : 'exclusive',
      permits: Number(parts.permits),
      owner: parts.owner.replaceAll(',', '/'),
      sequence: Number(parts.sequence),
      parked: parts.parked !== undefined,
      hasEntry: false,
      holds: [],
    };
    if (parts.ms === undefined) claim.hasEntry = true;
    else claim.holds.push({ name: child, ms: Number(parts.ms) });
    claims.set(claim.name, claim);
  }
  return [...claims.values()].sort((a, b) => a.sequence - b.sequence);
}

/** The fencing tokens of a grant. They rise with the zxid of the write that made it, and no two zxids share one. */
export function computeTokens(zxid: number, requestedCount: number): Pick<Grant, 'token' | 'tokenCount'> {
  if (zxid < FIRST_DENSE_ZXID)
    return { token: zxid * TOKENS_PER_ZXID, tokenCount: Math.min(requestedCount, TOKENS_PER_ZXID) };
  const token = FIRST_DENSE_ZXID * TOKENS_PER_ZXID + (zxid - FIRST_DENSE_ZXID);
  if (!Number.isSafeInteger(token)) throw new RangeError("The ensemble's zxid is too large for a fencing token");
  return { token, tokenCount: 1 };
}
