import { LockUsageError } from '../../errors.js';
import { runQuery, sendQuery } from './commands.js';
import type { Connection } from './connection.js';
import { type Endpoint, EndpointProber, readInfo } from './endpoint.js';
import { EpochMonitor } from './epoch-monitor.js';
import { getErrorCode } from './errors.js';
import type { NodeOptions } from './node-options.js';
import { NotificationListener } from './notification-listener.js';
import { type CommandContext, type Operation, WAIT_MODE, type WaitMode } from './operation.js';
import { releaseOrphans } from './orphans.js';
import { Reconnector } from './reconnector.js';
import { Replication } from './replication.js';
import type { Shard } from './script-call.js';
import { Sender } from './sender.js';
import { Sentinels } from './sentinels.js';
import { ServerClock } from './server-clock.js';
import { GRACE_PERIOD_MS } from './lua/index.js';

const SCAN_COUNT = '1000';
const LAST_SLOT = 16_383;

/** After a reconnection, the slots that were used within this time are searched for orphans. */
const ORPHAN_SEARCH_WINDOW_MS = 30_000;

/** The maximum delay between connection attempts. A holder must reconnect early in the grace period. */
const MAX_RETRY_DELAY_MS = 100;

const STALE_PRIMARY_MESSAGE =
  'Sentinel reports a live replica, but the primary has none: it may be demoted or partitioned';

/** One primary, with one connection for scripts and one for notifications. */
export class RedisNode implements CommandContext {
  readonly clock = new ServerClock();
  readonly replication: Replication;
  readonly reconnector: Reconnector;
  readonly sender: Sender = new Sender(this);
  /** The capabilities that the last handshake found. */
  endpoint: Endpoint = { scope: 'first-key', shards: [], isKeyRequired: true };
  private readonly epochMonitor = new EpochMonitor(this.clock, () => this.restoreClaims());
  private readonly prober: EndpointProber;
  private readonly sentinels?: Sentinels;
  private readonly pollTimer: NodeJS.Timeout;
  private listener?: NotificationListener;
  private hasConnected = false;

  constructor(readonly options: NodeOptions) {
    const { context, getRedisOptions } = options;
    const timeoutMs = context.storeTimeout;
    this.prober = new EndpointProber(options.names);
    if (getRedisOptions().sentinels) {
      this.sentinels = new Sentinels(getRedisOptions, timeoutMs, (host, port) => this.onPromotion(host, port));
    }
    this.replication = new Replication(options.replicaCount, this.sentinels !== undefined, context);
    this.reconnector = new Reconnector({
      getRedisOptions: () => ({ ...getRedisOptions(), failoverDetector: true }),
      timeoutMs,
      maxRetryDelayMs: MAX_RETRY_DELAY_MS,
      handshake: (connection) => this.runHandshake(connection),
      onUp: () => this.onConnected(),
      onDown: (error, wasUp) => {
        // The same fault may have broken the subscriber connection without closing it.
        if (wasUp) this.listener?.subscriber.reset();
        options.onTopologyHint(error);
      },
    });
    this.pollTimer = setInterval(() => this.pollEpoch(), GRACE_PERIOD_MS / 4).unref();
  }

  get waitMode(): WaitMode {
    if (!this.listener?.isReceiving) return WAIT_MODE.polling;
    const isGrantFinal = !this.options.isQuorumNode && this.replication.requiredReplicaCount === 0;
    return isGrantFinal ? WAIT_MODE.directGrant : WAIT_MODE.notification;
  }

  get canUseDirectGrants(): boolean {
    // The confirmation must be sent immediately.
    return this.reconnector.connection !== undefined && this.replication.canSkipAcknowledgement;
  }

  get epoch(): number {
    return this.epochMonitor.epoch;
  }

  /** Returns how long a reply has been outstanding, or `Infinity` without a connection. */
  getSilenceMs(now: number): number {
    return this.reconnector.connection?.getSilenceMs(now) ?? Infinity;
  }

  submit(operation: Operation): void {
    this.options.queue.submit(operation);
  }

  pingSubscriber(): void {
    this.listener?.subscriber.ping();
  }

  /** Reads the epoch with a request that is sent after this call. */
  checkEpoch(): Promise<void> {
    return this.epochMonitor.scheduleCheck(() => {
      const { connection } = this.reconnector;
      if (connection) return this.epochMonitor.check(connection, this.getEpochShards());
      return Promise.reject(new Error('The connection to Redis was closed'));
    });
  }

  /** Makes the script publish an empty message to this app. */
  sendEcho(): void {
    const [shard] = this.getEpochShards();
    if (!shard || !this.reconnector.connection || !this.listener?.subscriber.isSubscribed) return;
    sendQuery(this, shard.key, this.options.context.clientId, 'echo');
  }

  /** Called when a new epoch may have started. */
  onBroadcast(): void {
    this.checkEpoch().catch(() => {});
    this.options.onTopologyHint();
  }

  /** Yields the held keys that start with `keyPrefix`. */
  async *list(keyPrefix: string): AsyncGenerator<string[]> {
    const { names } = this.options;
    const pattern = names.getScanPattern(keyPrefix);
    await this.reconnector.waitForConnection(performance.now());
    for (const shard of this.endpoint.isKeyRequired ? this.getEpochShards() : [undefined]) {
      let cursor = '0';
      do {
        const connection = await this.reconnector.waitForConnection(performance.now());
        const page: [cursor: string, redisKeys: string[]] = await (shard
          ? runQuery<typeof page>(this, shard.key, '', 'scan', cursor, pattern, SCAN_COUNT)
          : connection.call<typeof page>('scan', [cursor, 'MATCH', pattern, 'COUNT', SCAN_COUNT]));
        cursor = page[0];
        yield names.decodeLockKeys(page[1]);
      } while (cursor !== '0');
    }
  }

  close(): void {
    clearInterval(this.pollTimer);
    this.reconnector.close();
    this.listener?.subscriber.close();
    this.sentinels?.close();
  }

  private async runHandshake(connection: Connection): Promise<void> {
    const { options } = this;
    const endpoint: Endpoint = options.hasSlot
      ? { scope: 'slot', shards: [], isKeyRequired: false, info: await readInfo(connection) }
      : await this.prober.probe(connection);
    this.endpoint = endpoint;
    if (endpoint.isKeyRequired && options.replicaCount) {
      throw new LockUsageError('RedisLockStore: the option "replicas" needs WAIT, which this Redis proxy lacks.');
    }
    this.replication.reset(connection, endpoint.info);
    if (this.replication.isReplicaHistoryEmpty && endpoint.info?.get('connected_slaves') === '0') {
      // A demoted primary accepts writes until Sentinel reaches it, and looks like one that never had a replica.
      if (await this.sentinels?.hasLiveReplica()) throw new Error(STALE_PRIMARY_MESSAGE);
    }
    await this.epochMonitor.check(connection, this.getEpochShards()).catch((error: unknown) => {
      // The epoch's slot is migrating, and renewals must continue meanwhile.
      if (getErrorCode(error) !== 'ASK' && getErrorCode(error) !== 'TRYAGAIN') throw error;
    });
    const policy = endpoint.info?.get('maxmemory_policy');
    if (!policy?.startsWith('allkeys')) return;
    options.context.warn(
      `Redis may evict held locks when its memory is full: its maxmemory-policy is ${JSON.stringify(policy)}. Set it to noeviction or a volatile-* policy.`,
    );
  }

  /** Recovers from whatever happened while there was no connection. */
  private onConnected(): void {
    if (!this.endpoint.isKeyRequired) this.listener ??= new NotificationListener(this);
    this.sendEcho();
    this.restoreClaims();
    void releaseOrphans(this.options, this.getUsedShardKeys());
    this.hasConnected = true;
  }

  /** Without notifications, only polling detects a new epoch within the grace period. */
  private pollEpoch(): void {
    if (this.options.claims.size > 0 && !this.listener?.isReceiving) this.checkEpoch().catch(() => {});
  }

  /** Makes holders restore their leases, and waiters their queue positions. */
  private restoreClaims(): void {
    this.options.context.recheck();
    this.options.context.wake();
  }

  /** Returns the shards that have an epoch. If each slot has its own metadata, the node's last slot represents all. */
  private getEpochShards(): readonly Shard[] {
    if (this.endpoint.scope !== 'slot') return this.endpoint.shards;
    const { names, hasSlot = () => true } = this.options;
    let slot = names.getFixedSlot() ?? LAST_SLOT;
    if (names.getFixedSlot() === undefined) while (slot > 0 && !hasSlot(slot)) slot--;
    const metadataKeys = names.getMetadataKeys(slot);
    return hasSlot(slot) ? [{ key: metadataKeys[1], metadataKeys }] : [];
  }

  /** Returns one key of each shard that may have orphans, most recently used first. */
  private getUsedShardKeys(): string[] {
    if (this.endpoint.scope !== 'slot') return this.hasConnected ? this.endpoint.shards.map(({ key }) => key) : [];
    const { names, slotUseTimes, hasSlot = () => true } = this.options;
    const cutoffTime = performance.now() - ORPHAN_SEARCH_WINDOW_MS;
    return [...slotUseTimes]
      .filter(([slot, useTime]) => useTime > cutoffTime && hasSlot(slot))
      .sort(([, a], [, b]) => b - a)
      .map(([slot]) => names.getMetadataKeys(slot)[1]);
  }

  private onPromotion(host: string, port: number): void {
    const socket = this.reconnector.connection?.client.stream;
    if (socket?.remoteAddress !== host || socket.remotePort !== port) this.reconnector.reset();
  }
}
