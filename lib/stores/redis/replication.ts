import type { StoreContext } from '../../core/contract/store.js';
import type { Connection } from './connection.js';
import { type Info, readInfo } from './endpoint.js';
import { getErrorCode, isCommandUnavailable, isReplyError } from './errors.js';

/** The maximum age of the replica state from `INFO`. */
const INFO_MAX_AGE_MS = 100;

/** The maximum age of the `INFO` reply that allows a direct grant. */
const DIRECT_GRANT_INFO_MAX_AGE_MS = 5_000;

/** Resolves to an error if the writes were not acknowledged. It never rejects, because it is often not awaited. */
export type Acknowledgement = Promise<Error | undefined>;

/** Checks that a primary's replicas have received a connection's writes. */
export class Replication {
  /** True if the primary has an acknowledging replica, or had one under Sentinel. */
  private isReplicaExpected = false;
  /** False if the server does not allow `INFO` or `WAIT`. */
  private canWaitForReplicas = true;
  private infoTime = -Infinity;
  private pendingRefresh?: Promise<void>;
  /** The replication ids of the primaries that were seen with a replica. A promotion gives a primary a new one. */
  private readonly replicationIds = new Set<string>();
  private readonly waitTimeoutMs: number;
  private connection?: Connection;
  private lastWait: Promise<unknown> = Promise.resolve();
  private nextWait?: Promise<number>;

  constructor(
    /** The `replicas` option. By default, one replica must acknowledge while any is online. */
    private readonly configuredReplicaCount: number | undefined,
    /** If true, a replica stays required once seen, because a partitioned primary still accepts writes. */
    private readonly isSentinel: boolean,
    private readonly context: StoreContext,
  ) {
    // A batch may queue behind one WAIT and then need its own.
    this.waitTimeoutMs = Math.ceil(context.storeTimeout * 0.4);
  }

  /** The number of replicas that must acknowledge, according to the last `INFO` reply. */
  get requiredReplicaCount(): number {
    return this.configuredReplicaCount ?? (this.canWaitForReplicas && this.isReplicaExpected ? 1 : 0);
  }

  /** True if no replica acknowledgement is required, according to a recent `INFO` reply. */
  get canSkipAcknowledgement(): boolean {
    const isInfoRequired = this.configuredReplicaCount === undefined && this.canWaitForReplicas;
    return (
      this.requiredReplicaCount === 0 &&
      (!isInfoRequired || performance.now() - this.infoTime < DIRECT_GRANT_INFO_MAX_AGE_MS)
    );
  }

  /** True if no replica has been seen, so a primary without replicas cannot be told from one that lost them. */
  get isReplicaHistoryEmpty(): boolean {
    return (
      this.isSentinel &&
      this.configuredReplicaCount === undefined &&
      this.canWaitForReplicas &&
      this.replicationIds.size === 0
    );
  }

  /** True if an operation from `startTime` can wait again. In a planned Sentinel failover, the replica detaches first. */
  canRetryWait(startTime: number): boolean {
    return this.isSentinel && performance.now() + this.waitTimeoutMs < startTime + this.context.storeTimeout;
  }

  /** Resets the state for a new connection. */
  reset(connection: Connection, info: Info | undefined): void {
    this.connection = connection;
    this.canWaitForReplicas = true;
    this.pendingRefresh = this.nextWait = undefined;
    this.applyInfo(connection, info);
  }

  /** Waits for the replication of all earlier writes on `connection`. Returns `undefined` if none is required. */
  acknowledge(connection: Connection): Acknowledgement | undefined {
    if (
      this.configuredReplicaCount === undefined &&
      this.canWaitForReplicas &&
      performance.now() - this.infoTime > INFO_MAX_AGE_MS
    ) {
      const refreshed = this.refreshInfo(connection);
      if (this.requiredReplicaCount === 0)
        return refreshed.then(() => (this.requiredReplicaCount > 0 ? this.verifyReplicaCount(connection) : undefined));
    }
    return this.requiredReplicaCount > 0 ? this.verifyReplicaCount(connection) : undefined;
  }

  private async verifyReplicaCount(connection: Connection): Acknowledgement {
    try {
      const replicaCount = await this.sendWait(connection);
      // The replica may have just gone offline.
      if (replicaCount < this.requiredReplicaCount && this.configuredReplicaCount === undefined)
        await this.refreshInfo(connection);
      if (replicaCount >= this.requiredReplicaCount) return undefined;
      return new Error(
        `${replicaCount} of the required ${this.requiredReplicaCount} replicas acknowledged the lock within ${this.waitTimeoutMs} ms`,
      );
    } catch (error) {
      // The primary was demoted during the wait. The operations are resent on a new connection.
      if (getErrorCode(error) === 'UNBLOCKED') connection.end(error as Error);
      if (this.configuredReplicaCount !== undefined || !isCommandUnavailable(error)) return error as Error;
      this.disableReplicaWait('WAIT');
      return undefined;
    }
  }

  /** `WAIT` blocks the connection, so only one is sent at a time, for all the batches that came before it. */
  private sendWait(connection: Connection): Promise<number> {
    if (connection !== this.connection) return Promise.reject(connection.endReason as Error);
    if (this.nextWait) return this.nextWait;
    const next: Promise<number> = this.lastWait.then(() => {
      if (this.nextWait === next) this.nextWait = undefined;
      return connection.call<number>('wait', [String(this.requiredReplicaCount), String(this.waitTimeoutMs)]);
    });
    this.lastWait = next.catch(() => {});
    return (this.nextWait = next);
  }

  private refreshInfo(connection: Connection): Promise<void> {
    return (this.pendingRefresh ??= readInfo(connection, 'replication').then(
      (info) => {
        this.pendingRefresh = undefined;
        this.applyInfo(connection, info);
      },
      (error) => {
        this.pendingRefresh = undefined;
        if (isReplyError(error)) connection.end(error);
      },
    ));
  }

  private applyInfo(connection: Connection, info: Info | undefined): void {
    if (!info) return this.disableReplicaWait('INFO');
    if (info.get('role') === 'slave')
      return connection.end(new Error('READONLY The Redis server is a replica, not the primary'));
    this.infoTime = performance.now();
    // A replica is "online" while it still loads its data. Its offset stays 0 until it has acknowledged something.
    const hasOnlineReplica = [...info].some(
      ([name, value]) => /^slave\d+$/.test(name) && /state=online,offset=[1-9]/.test(value),
    );
    const id = info.get('master_replid') ?? '';
    if (hasOnlineReplica && this.isSentinel) this.replicationIds.add(id);
    this.isReplicaExpected = hasOnlineReplica || this.replicationIds.has(id);
  }

  private disableReplicaWait(command: string): void {
    this.canWaitForReplicas = false;
    if (this.configuredReplicaCount !== undefined) return;
    this.context.warn(
      `Redis does not allow ${command}, so locks do not wait for a replica. Allow it, or set replicas: 0 to accept that.`,
    );
  }
}
