import type { LockStore, StoreConnection, StoreContext } from '../../core/contract/store.js';
import { validateOptions, createIntegerRule, type OptionRules } from '../../util/option-rules.js';
import { NodeClient } from './node-client.js';
import { type RedisSource, RedisConfig } from './source.js';

/** Options of `RedisLockStore`. */
export interface RedisLockStoreOptions {
  /**
   * How many replicas must have a grant or a renewal before it counts. 0 waits for none. By default one must, for as
   * long as the primary has one that acknowledges.
   */
  replicas?: number;
}

const RULES: OptionRules = new Map([['replicas', createIntegerRule(0, '')]]);

/**
 * Keeps locks on Redis or Valkey: one server, Sentinel or Cluster. It opens its own connections, with the address,
 * credentials, database and `keyPrefix` of the client you give it, and leaves that client alone.
 */
export class RedisLockStore implements LockStore {
  readonly #config: RedisConfig;
  readonly #replicaCount?: number;

  constructor(redis: RedisSource, options?: RedisLockStoreOptions) {
    validateOptions(options, RULES, 'RedisLockStore');
    this.#config = new RedisConfig(redis);
    this.#replicaCount = options?.replicas;
  }

  connect(context: StoreContext): StoreConnection {
    return new NodeClient(this.#config, context, { replicaCount: this.#replicaCount });
  }
}
