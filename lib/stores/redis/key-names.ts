import slotOf from 'cluster-key-slot';
import { LockUsageError } from '../../errors.js';

/** The token counter, the state hash and the index. */
export type MetadataKeys = readonly [counter: string, state: string, index: string];

/** For each slot, the first base-36 number that falls in it. Found on demand. */
const tags: string[] = [];
let nextTag = 0;

/** Returns the hash tag, with its braces, that maps a key to `slot`. */
export function getHashTag(slot: number): string {
  while (tags[slot] === undefined) {
    const tag = (nextTag++).toString(36);
    tags[slotOf(tag)] ??= `{${tag}}`;
  }
  return tags[slot];
}

/**
 * The names of a store's keys and channels. A NUL in a user's key is doubled, and the store's own keys have a single
 * one, so no key can reach them, whatever the prefix.
 */
export class KeyNames {
  readonly metadataKeys: MetadataKeys;
  /** The channel that announces a new epoch to every app. */
  readonly broadcastChannel: string;

  /** `prefix` starts with the client's `keyPrefix`, as every other key of that client does. */
  constructor(readonly prefix: string) {
    this.metadataKeys = this.createMetadataKeys('');
    this.broadcastChannel = `${prefix}all`;
  }

  getLockKey(key: string): string {
    return this.prefix + (key.includes('\0') ? key.replaceAll('\0', '\0\0') : key);
  }

  /** Returns a key that is never written, and only routes a command to a server. */
  getProbeKey(suffix: string): string {
    return `${this.prefix}\0probe${suffix}`;
  }

  /** Returns the metadata keys of `slot`, for an endpoint that enforces hash slots. */
  getMetadataKeys(slot: number): MetadataKeys {
    return this.createMetadataKeys(getHashTag(slot));
  }

  /** Returns the slot of all keys if the prefix has a hash tag. Throws `LockUsageError` if the tag is incomplete. */
  getFixedSlot(): number | undefined {
    if (!this.prefix.includes('{')) return undefined;
    if (/^[^{]*\{[^}]+\}/.test(this.prefix)) return slotOf(this.prefix);
    throw new LockUsageError('On Redis Cluster, a "{" in the prefix must open a whole hash tag, as in "{locks}:".');
  }

  /** Returns the `SCAN` pattern for the locks whose keys start with `keyPrefix`. */
  getScanPattern(keyPrefix: string): string {
    return `${this.getLockKey(keyPrefix).replace(/[\\*?[\]]/g, '\\$&')}*`;
  }

  /** Returns the lock keys among `redisKeys`, without the prefix. */
  decodeLockKeys(redisKeys: readonly string[]): string[] {
    return redisKeys
      .map((name) => name.slice(this.prefix.length))
      .filter((key) => key !== '' && !key.replaceAll('\0\0', '').includes('\0'))
      .map((key) => key.replaceAll('\0\0', '\0'));
  }

  private createMetadataKeys(tag: string): MetadataKeys {
    const { prefix } = this;
    return [`${prefix}\0tokens${tag}`, `${prefix}\0state${tag}`, `${prefix}\0index${tag}`];
  }
}
