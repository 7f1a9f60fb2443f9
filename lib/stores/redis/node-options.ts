import type { RedisOptions } from 'ioredis';
import type { StoreContext } from '../../core/contract/store.js';
import type { ChurnMap } from '../../util/churn-map.js';
import type { Endpoint } from './endpoint.js';
import type { KeyNames } from './key-names.js';
import type { ClaimState, Operation, OperationQueue } from './operation.js';

/** The state that all primaries of one `NodeClient` share. */
export interface ClientContext {
  readonly names: KeyNames;
  readonly context: StoreContext;
  readonly claims: ChurnMap<string, ClaimState>;
  readonly queue: OperationQueue;
  /** The time at which each hash slot was last used. */
  readonly slotUseTimes: Map<number, number>;
  /** The `replicas` option. */
  readonly replicaCount?: number;
  /** True if a grant is only one of Redlock's votes. */
  readonly isQuorumNode?: boolean;
}

/** How to connect to one primary, and where to report its failures. */
export interface NodeOptions extends ClientContext {
  readonly getRedisOptions: () => RedisOptions;
  /** Set for a Cluster node. Returns true if the node serves `slot`. */
  readonly hasSlot?: (slot: number) => boolean;
  /** Receives the operations that the node could not run. */
  onFailure(operations: Operation[], error: unknown): void;
  /** Called when the node is down, or another may have replaced it. */
  onTopologyHint(error?: Error): void;
}

/** Routes each operation to the primary that has its key. */
export interface Topology {
  /** The only node. It is absent for a Cluster. */
  readonly node?: { readonly endpoint: Endpoint; getSilenceMs(now: number): number };
  send(operations: Operation[]): void;
  list(keyPrefix: string): AsyncIterable<string[]>;
  close(): void;
}
