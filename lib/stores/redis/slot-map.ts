import { createHash } from 'node:crypto';
import type { Cluster, Redis, RedisOptions } from 'ioredis';

/** The minimum interval between reads of the slot map. */
const MIN_REFRESH_INTERVAL_MS = 100;

/** Maps hash slots to primaries, using a dedicated ioredis `Cluster`. An address is `host:port`. */
export class SlotMap {
  primaries = new Set<string>();
  /** The error for a slot without a known primary. */
  lastError: unknown = new Error('The Redis Cluster has not named a primary for the key');
  private client: Cluster;
  private credentialsHash = '';
  private refreshTime = -Infinity;
  private isClosed = false;

  constructor(
    private readonly template: Cluster,
    private readonly credentials: () => RedisOptions,
    private readonly onChange: (demotedAddresses: string[]) => void,
  ) {
    this.client = this.createClient();
  }

  getPrimary(slot: number): string | undefined {
    return this.client.slots[slot]?.[0];
  }

  /** Returns the connection options for `address`, or `undefined` if no node is known yet. */
  getNodeOptions(address: string): (() => RedisOptions) | undefined {
    const nodes = this.client.nodes('all');
    const options = (nodes.find((node) => getAddress(node) === address) ?? nodes[0])?.options;
    const separatorIndex = address.lastIndexOf(':');
    const [host, port] = [address.slice(0, separatorIndex), Number(address.slice(separatorIndex + 1))];
    return options && ((): RedisOptions => ({ ...options, host, port, ...this.credentials() }));
  }

  /** Applies the client's `natMap` to an address in a redirection, as ioredis does to those in the map. */
  translateAddress(address: string): string {
    const { natMap } = this.client.options;
    const mapped = typeof natMap === 'function' ? natMap(address) : natMap?.[address];
    return mapped ? `${mapped.host}:${mapped.port}` : address;
  }

  /** Reloads the map, at most once in `MIN_REFRESH_INTERVAL_MS`. */
  refresh(): void {
    const now = performance.now();
    if (this.isClosed || now - this.refreshTime < MIN_REFRESH_INTERVAL_MS) return;
    this.refreshTime = now;
    if (this.credentialsHash !== hashCredentials(this.credentials())) {
      this.client.disconnect();
      this.client = this.createClient();
    } else if (this.client.status === 'ready') {
      this.client.refreshSlotsCache();
    }
  }

  /** Reads the map again, and waits for it. */
  async reload(): Promise<void> {
    await new Promise((resolve) => this.client.refreshSlotsCache(resolve));
  }

  close(): void {
    this.isClosed = true;
    this.client.disconnect();
  }

  private createClient(): Cluster {
    const credentials = this.credentials();
    this.credentialsHash = hashCredentials(credentials);
    const client = this.template.duplicate([], {
      lazyConnect: false,
      enableReadyCheck: false,
      shardedSubscribers: false,
      clusterRetryStrategy: () => 2 * MIN_REFRESH_INTERVAL_MS,
      redisOptions: { ...this.template.options.redisOptions, ...credentials },
    });
    client.on('error', (error: Error & { lastNodeError?: Error }) => {
      this.lastError = new Error(`No Redis Cluster node gave the slot map: ${(error.lastNodeError ?? error).message}`);
    });
    client.on('refresh', () => {
      if (client !== this.client || this.isClosed) return;
      const previousPrimaries = this.primaries;
      this.primaries = new Set(client.nodes('master').map(getAddress));
      this.onChange([...previousPrimaries].filter((address) => !this.primaries.has(address)));
    });
    return client;
  }
}

function getAddress({ options }: Redis): string {
  return `${options.host}:${options.port}`;
}

/** Hashes the credentials, to detect a change without storing them in a loggable field. */
function hashCredentials({ username, password }: RedisOptions): string {
  return createHash('sha256')
    .update(JSON.stringify([username, password]))
    .digest('hex');
}
