import { randomBytes } from 'node:crypto';
import type { Connection } from './connection.js';
import type { KeyNames } from './key-names.js';
import { getErrorCode, isCommandUnavailable } from './errors.js';
import { LOCATE_SCRIPT, runScript, type Shard } from './script-call.js';

/** The number of probe keys. They miss a server that has 10% of all keys with a probability of about 1e-6. */
const PROBE_KEY_COUNT = 128;

/** After this many consecutive disconnects on `INFO`, the endpoint is assumed to disconnect on unsupported commands. */
const MAX_INFO_DISCONNECTS = 2;

/** The fields of an `INFO` reply. */
export type Info = Map<string, string>;

/** The capabilities of an address. */
export interface Endpoint {
  /**
   * Which locks one script may touch: any, those of one hash slot, or only its first, as behind a proxy that sends a
   * script wherever its first key lives.
   */
  readonly scope: 'any' | 'slot' | 'first-key';
  /** A key on each server behind the address. Empty where slots are checked. */
  readonly shards: readonly Shard[];
  /** True if only commands with a key can be sent: no `INFO`, `WAIT`, `SCAN` or `SUBSCRIBE`. */
  readonly isKeyRequired: boolean;
  readonly info?: Info;
}

/** Reads `INFO`. Returns `undefined` if the server does not allow it. */
export async function readInfo(connection: Connection, ...sections: string[]): Promise<Info | undefined> {
  try {
    const text = await connection.call<string>('info', sections);
    return new Map(Array.from(text.matchAll(/^(\w+):(.*?)\r?$/gm), ([, name, value]) => [name, value]));
  } catch (error) {
    if (isCommandUnavailable(error)) return undefined;
    throw error;
  }
}

/** Detects the capabilities of an address, for each new connection. */
export class EndpointProber {
  private infoDisconnectCount = 0;

  constructor(private readonly names: KeyNames) {}

  /** It rejects with `MOVED` if the address is one node among several of a Cluster. */
  async probe(connection: Connection): Promise<Endpoint> {
    const keys = Array.from({ length: PROBE_KEY_COUNT }, () => this.names.getProbeKey(randomBytes(6).toString('hex')));
    const shards = await this.locateShards(connection, keys);
    if (shards.length > 1) return { scope: 'first-key', shards, isKeyRequired: true };
    if (this.infoDisconnectCount >= MAX_INFO_DISCONNECTS) {
      // The next connection tries once more.
      this.infoDisconnectCount--;
      return { scope: shards.length === 1 ? 'any' : 'slot', shards, isKeyRequired: true };
    }
    this.infoDisconnectCount++;
    const info = await readInfo(connection).finally(() => connection.endReason || (this.infoDisconnectCount = 0));
    if (shards.length === 1 && info?.get('cluster_enabled') !== '1') {
      return { scope: 'any', shards, isKeyRequired: false, info };
    }
    this.names.getFixedSlot();
    await Promise.all(keys.map((key) => connection.call('exists', [key])));
    return { scope: 'slot', shards: [], isKeyRequired: false, info };
  }

  /** Returns one shard for each server that `keys` route to, or none if the endpoint enforces hash slots. */
  private async locateShards(connection: Connection, keys: string[]): Promise<Shard[]> {
    const { metadataKeys } = this.names;
    const shards = new Map<unknown, Shard>();
    const locateKey = async (key: string): Promise<void> => {
      const name = await runScript(connection, LOCATE_SCRIPT, [key, metadataKeys[1]]);
      if (!shards.has(name)) shards.set(name, { key, metadataKeys });
    };
    try {
      await locateKey(keys[0]);
      let lookups: Promise<void>[] = [];
      connection.pipeline(() => (lookups = keys.slice(1).map(locateKey)));
      await Promise.all(lookups);
    } catch (error) {
      if (getErrorCode(error) === 'CROSSSLOT' || /same slot/i.test((error as Error).message)) return [];
      throw error;
    }
    return [...shards.values()];
  }
}
