import type { Claim, ClaimRequest, LockHolder, LockState, StoreConnection } from '../../core/contract/store.js';
import { MAX_IN_FLIGHT } from '../redis/timing.js';
import type { NodeGroup } from './node-group.js';
import { QuorumClaim, stripRoundNumber } from './quorum-claim.js';
import { QuorumCounter } from './quorum-counter.js';

/** One app's connection to all Redlock nodes. */
export class RedlockConnection implements StoreConnection {
  readonly maxInFlight = MAX_IN_FLIGHT;

  constructor(private readonly group: NodeGroup) {}

  createClaim(request: ClaimRequest): Claim {
    return new QuorumClaim(this.group, request, this);
  }

  async inspect(key: string): Promise<LockState> {
    const { holders, waiting } = await this.inspectQuorum(key);
    return { holders: holders.map((holder) => ({ ...holder, owner: stripRoundNumber(holder.owner) })), waiting };
  }

  /** Every held key is on at least one node of any majority, so it scans that many nodes and verifies their keys. */
  async *list(keyPrefix: string): AsyncGenerator<string[]> {
    const { group } = this;
    const responsiveNodes = await group.queryNodes((node) => node.inspect(keyPrefix).then(() => node));
    for (const node of responsiveNodes.slice(0, group.nodes.length - group.quorumSize + 1)) {
      for await (const keys of node.list(keyPrefix)) {
        const states = await Promise.all(keys.map((key) => this.inspectQuorum(key)));
        yield keys.filter((_key, index) => states[index].holders.length > 0);
      }
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const { holders } = await this.inspectQuorum(key);
    const holder = holders.find((candidate) => stripRoundNumber(candidate.owner) === owner);
    if (!holder) return false;
    const resolvers = Promise.withResolvers<boolean>();
    const counter = new QuorumCounter(this.group.nodes.length, resolvers, true);
    for (const node of this.group.nodes) {
      node.forceRelease(key, holder.owner).then(
        (wasHeld) => counter.resolve(wasHeld),
        (error: unknown) => counter.reject(error),
      );
    }
    return resolvers.promise;
  }

  async close(): Promise<void> {
    // The last batch may contain the undo of an aborted round.
    await new Promise(setImmediate);
    await Promise.all(this.group.nodes.map((node) => node.close()));
  }

  /** Returns the stored owners that hold `key` on a majority, each with the time for which a majority will keep it. */
  private async inspectQuorum(key: string): Promise<LockState> {
    const states = await this.group.queryNodes((node) => node.inspect(key));
    const leases = states.flatMap((state) => state.holders);
    const holders = [...Map.groupBy(leases, ({ owner }) => owner).values()].flatMap(
      (ownerLeases): LockHolder | [] =>
        ownerLeases.sort((a, b) => b.expiresIn - a.expiresIn)[this.group.quorumSize - 1] ?? [],
    );
    return { holders, waiting: Math.max(...states.map((state) => state.waiting)) };
  }
}
