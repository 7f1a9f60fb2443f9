import type { ClaimRequest, LockState, StoreConnection, StoreContext } from '../../core/contract/store.js';
import { ChurnMap } from '../../util/churn-map.js';
import { Batcher } from '../kit/batcher.js';
import { runQuery } from './commands.js';
import { KeyNames } from './key-names.js';
import { MinHolds } from './min-holds.js';
import type { ClientContext, Topology } from './node-options.js';
import type { ClaimState, Operation, OperationQueue } from './operation.js';
import { RedisClaim } from './redis-claim.js';
import { decodeLockState, HELD } from './reply.js';
import type { RedisConfig } from './source.js';
import { MAX_IN_FLIGHT } from './timing.js';
import { createTopology } from './topology.js';

/** One app's client of one Redis deployment: the connection of `RedisLockStore`, or one of Redlock's nodes. */
export class NodeClient implements StoreConnection, OperationQueue {
  readonly maxInFlight = MAX_IN_FLIGHT;
  /** The app's open claims, by owner. */
  readonly claims = new ChurnMap<string, ClaimState>();
  readonly minHolds = new MinHolds();
  private readonly names: KeyNames;
  private readonly topology: Topology;
  private readonly batcher = new Batcher<Operation>((operations) => {
    const now = performance.now();
    for (const operation of operations) operation.startTime = now;
    this.topology.send(operations);
  });

  constructor(
    config: RedisConfig,
    private readonly context: StoreContext,
    options: Pick<ClientContext, 'replicaCount' | 'isQuorumNode'>,
  ) {
    this.names = new KeyNames(config.keyPrefix + context.prefix);
    const { names, claims } = this;
    const recheck = (owner?: string): void => {
      context.recheck(owner);
      if (owner === undefined) this.minHolds.restore();
    };
    this.topology = createTopology(config, {
      ...options,
      names,
      context: { ...context, recheck },
      claims,
      slotUseTimes: new Map(),
      queue: this,
    });
  }

  /** The server's `run_id`, if it reports one. */
  get serverId(): string | undefined {
    return this.topology.node?.endpoint.info?.get('run_id');
  }

  /** Returns how long a reply has been outstanding, or `Infinity` without a connection. */
  getSilenceMs(now: number): number {
    return this.topology.node?.getSilenceMs(now) ?? Infinity;
  }

  submit(operation: Operation, weight?: number): void {
    this.batcher.add(operation, weight);
  }

  createClaim(request: ClaimRequest, queuePosition?: string): RedisClaim {
    const claim = new RedisClaim(this, request, this.names.getLockKey(request.key), queuePosition);
    // The owner of a transferred lock is shared by its keys, and receives no notifications.
    if (request.owner.startsWith(this.context.clientId)) this.claims.set(request.owner, claim);
    return claim;
  }

  async inspect(key: string): Promise<LockState> {
    return decodeLockState(await runQuery(this, this.names.getLockKey(key), '', 'inspect'));
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    return (await runQuery(this, this.names.getLockKey(key), owner, 'forceRelease')) === HELD;
  }

  list(keyPrefix: string): AsyncIterable<string[]> {
    return this.topology.list(keyPrefix);
  }

  close(): Promise<void> {
    this.topology.close();
    return Promise.resolve();
  }
}
