import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster, RedisOptions } from 'ioredis';
import { COMMANDS, computeLeaseMs } from './commands.js';
import { getErrorCode } from './errors.js';
import type { ClientContext, Topology } from './node-options.js';
import { RedisNode } from './node.js';
import { failOperations, type Operation } from './operation.js';
import { HELD } from './reply.js';
import { EXTEND_SCRIPT } from './script-call.js';
import { SlotMap } from './slot-map.js';

/** The delay before a retry while the cluster is being reconfigured. */
const RETRY_DELAY_MS = 25;

/** The last retry starts within this fraction of `storeTimeout`, so that callers receive the cluster's own error. */
const RETRY_TIMEOUT_FRACTION = 0.8;

/** The error codes of a cluster that is being reconfigured. */
const TRANSIENT_ERROR_CODES = ['MOVED', 'ASK', 'TRYAGAIN', 'CLUSTERDOWN', 'LOADING'];

/**
 * The primaries of a Redis Cluster. ioredis keeps the slot map, but the scripts go over the store's own connections:
 * `WAIT` must follow a script on the very connection that ran it.
 */
export class ClusterTopology implements Topology {
  private readonly slotMap: SlotMap;
  /** By address. */
  private readonly nodes = new Map<string, RedisNode>();
  /** The operations whose last attempt followed an ASK. */
  private readonly redirectedOperations = new WeakSet<Operation>();
  private isClosed = false;

  constructor(
    template: Cluster,
    getCredentials: () => RedisOptions,
    private readonly clientContext: ClientContext,
  ) {
    clientContext.names.getFixedSlot();
    this.slotMap = new SlotMap(template, getCredentials, (demotedAddresses) => this.applySlotMap(demotedAddresses));
  }

  send(operations: Operation[]): void {
    const batchesByNode = Map.groupBy(operations, ({ slot }) => this.getNode(this.slotMap.getPrimary(slot)));
    batchesByNode.forEach((batch, node) =>
      node ? node.sender.send(batch) : this.redirect(batch, this.slotMap.lastError),
    );
  }

  async *list(keyPrefix: string): AsyncGenerator<string[]> {
    const startTime = performance.now();
    while (this.slotMap.primaries.size === 0) {
      if (!this.canRetry(startTime)) throw this.slotMap.lastError;
      await sleep(RETRY_DELAY_MS);
    }
    await this.slotMap.reload();
    for (const address of this.slotMap.primaries) {
      const node = this.getNode(address);
      if (!node) throw this.slotMap.lastError;
      yield* node.list(keyPrefix);
    }
  }

  close(): void {
    this.isClosed = true;
    this.slotMap.close();
    for (const node of this.nodes.values()) node.close();
  }

  /** Resends `operations` to the current node of their slot, or fails them. */
  private redirect(operations: Operation[], error: unknown): void {
    const code = getErrorCode(error);
    if ((code && !TRANSIENT_ERROR_CODES.includes(code)) || !this.canRetry(operations[0].startTime))
      return failOperations(operations, error);
    if (code === 'ASK' || code === 'TRYAGAIN') {
      for (const operation of operations)
        if (operation.command === COMMANDS.renew) void this.renewDuringMigration(operation, error);
      operations = operations.filter((operation) => operation.command !== COMMANDS.renew);
      if (operations.length === 0) return;
    }
    const target = code === 'ASK' && !this.redirectedOperations.delete(operations[0]) && this.getRedirectTarget(error);
    if (!target) return this.scheduleResend(operations);
    this.redirectedOperations.add(operations[0]);
    target.sender.send(operations, { isAsking: true });
  }

  private scheduleResend(operations: Operation[]): void {
    this.slotMap.refresh();
    setTimeout(() => this.send(operations.filter((operation) => !operation.cancelIfObsolete())), RETRY_DELAY_MS);
  }

  /** Renews with a single-key script, the only kind that can run while a slot is migrating. */
  private async renewDuringMigration(renewal: Operation, error: unknown): Promise<void> {
    const extendLease = async (node: RedisNode | undefined, isAsking: boolean): Promise<boolean> => {
      const connection = await node?.reconnector.waitForConnection(renewal.startTime);
      if (!connection || renewal.isObsolete) return false;
      if (isAsking) connection.call('asking').catch(() => {});
      const args = [EXTEND_SCRIPT.source, '1', renewal.redisKey, renewal.owner, String(computeLeaseMs(renewal))];
      const [result, replicationError] = await Promise.all([
        connection.call('eval', args),
        node?.replication.acknowledge(connection),
      ]);
      return result === HELD && !replicationError;
    };
    const isHeld = await extendLease(this.getNode(this.slotMap.getPrimary(renewal.slot)), false)
      .catch(
        (redirection: unknown) =>
          getErrorCode(redirection) === 'ASK' && extendLease(this.getRedirectTarget(redirection), true),
      )
      .catch(() => false);
    // Only the batch script can distinguish a lost lease from an evicted one.
    if (isHeld) renewal.resolve(true);
    else if (this.canRetry(renewal.startTime)) this.scheduleResend([renewal]);
    else renewal.fail(error);
  }

  private getRedirectTarget(redirection: unknown): RedisNode | undefined {
    return this.getNode(this.slotMap.translateAddress((redirection as Error).message.split(' ')[2]));
  }

  private canRetry(startTime: number): boolean {
    return (
      !this.isClosed && performance.now() - startTime < this.clientContext.context.storeTimeout * RETRY_TIMEOUT_FRACTION
    );
  }

  private getNode(address: string | undefined): RedisNode | undefined {
    if (address === undefined || this.isClosed) return undefined;
    let node = this.nodes.get(address);
    const getRedisOptions = node ? undefined : this.slotMap.getNodeOptions(address);
    if (!getRedisOptions) return node;
    node = new RedisNode({
      ...this.clientContext,
      getRedisOptions,
      hasSlot: (slot) => this.slotMap.getPrimary(slot) === address,
      onFailure: (operations, error) => this.redirect(operations, error),
      onTopologyHint: () => this.slotMap.refresh(),
    });
    this.nodes.set(address, node);
    return node;
  }

  private applySlotMap(demotedAddresses: string[]): void {
    const { primaries } = this.slotMap;
    for (const [address, node] of this.nodes) {
      // A node that is importing its first slot is not yet a primary, but it responds.
      if (primaries.has(address) || (!demotedAddresses.includes(address) && node.getSilenceMs(0) < Infinity)) continue;
      this.nodes.delete(address);
      node.close();
    }
    // Connecting begins a new primary's grace, and has the app's holders restore their leases there.
    for (const address of primaries) this.getNode(address);
    if (demotedAddresses.length > 0) this.clientContext.context.recheck();
  }
}
