import { type Cluster, Redis, type RedisOptions } from 'ioredis';
import { LockUsageError } from '../../errors.js';

const CREDENTIALS = ['username', 'password', 'tls', 'sentinelUsername', 'sentinelPassword', 'sentinelTLS'] as const;

/** An ioredis `Redis` or `Cluster`, described by shape because the classes of versions 5 and 6 do not mix. */
export interface RedisClient {
  readonly status: string;
  readonly options: object;
  duplicate(...args: never[]): unknown;
}

/** Where Redis is: a URL, ioredis options (Sentinel too), or your own `Redis` or `Cluster`. */
export type RedisSource = string | RedisOptions | RedisClient;

/** The validated Redis settings, which the store copies for its own connections. */
export class RedisConfig {
  /** It is never used for commands. */
  readonly client: Redis | Cluster;
  readonly #sourceOptions?: RedisOptions;

  constructor(source: RedisSource) {
    this.client = createClient(source);
    if (typeof source === 'object' && !('duplicate' in source)) this.#sourceOptions = source;
  }

  get keyPrefix(): string {
    return String(this.client.options.keyPrefix ?? '');
  }

  /** Captures the address and the database, so that no reconnection can move an app's locks to another. */
  captureOptions(client: Redis): () => RedisOptions {
    // `select()` changes the database without changing the options.
    const options = { ...client.options, db: client.condition?.select ?? client.options.db };
    return () => ({ ...options, ...this.getCredentials() });
  }

  /** Returns the current credentials of the user's client or options, which may be rotated. */
  getCredentials(): RedisOptions {
    const { client } = this;
    const options: RedisOptions =
      this.#sourceOptions ?? (isCluster(client) ? client.options.redisOptions : client.options) ?? {};
    return Object.fromEntries(CREDENTIALS.flatMap((name) => (options[name] ? [[name, options[name]]] : [])));
  }
}

/** Unlike `instanceof`, this holds for a client from another copy of ioredis. */
export function isCluster(client: Redis | Cluster): client is Cluster {
  return client.isCluster;
}

function createClient(source: RedisSource): Redis | Cluster {
  if (typeof source === 'string')
    return createClientFromUrl(source.trim().replace(/^\w+(?=:\/\/)/, (name) => name.toLowerCase()));
  if (typeof source !== 'object' || source === null || Array.isArray(source))
    throw createSourceError('is none of these');
  if (!('duplicate' in source)) return createClientFromOptions(source);
  if (typeof source.status === 'string') return source as Redis | Cluster;
  throw createSourceError('is the client of another library, such as node-redis. Pass its URL instead');
}

function createClientFromUrl(url: string): Redis {
  if (url === '') throw createSourceError('is an empty string');
  if (/:\/\//.test(url) && !/^rediss?:\/\//.test(url))
    throw createSourceError('does not start with redis:// or rediss://');
  if (/^rediss?:\/\/[^/]*\/(?!\d*\/?(\?|$))/.test(url))
    throw createSourceError('has a path that is not a database number (or an unencoded "/" in its password)');
  try {
    return new Redis(url, { lazyConnect: true });
  } catch {
    // The parser's own error would show the password.
    throw createSourceError('is a malformed URL (special characters in a password must be percent-encoded)');
  }
}

function createClientFromOptions(options: RedisOptions): Redis {
  // ioredis would default to localhost for each of these, so each host could use a different Redis.
  if ('url' in options || 'socket' in options) throw createSourceError('has "url" or "socket", which ioredis ignores');
  if (!options.sentinels && !options.path && !options.Connector) {
    if (!options.host && ('host' in options || !options.port)) throw createSourceError('has no host');
    if (options.host?.includes('://')) throw createSourceError('has a URL as its host');
    if (options.port !== undefined && !(Number(options.port) > 0))
      throw createSourceError('has a port that is not a number');
  }
  if (options.sentinels && !options.name) throw createSourceError('has sentinels but not the "name" of the primary');
  return new Redis({ ...options, lazyConnect: true });
}

function createSourceError(reason: string): LockUsageError {
  return new LockUsageError(
    `The Redis setting must be a URL such as 'redis://localhost:6379', ioredis options, or an ioredis Redis or Cluster, but ${reason}.`,
  );
}
