import { setImmediate } from 'node:timers/promises';
import type { RetryLaterResult } from '../../core/contract/store.js';
import { TimeoutError } from '../../util/timeout.js';
import { isServerStarting, type Database } from './database.js';
import {
  RequestList,
  type BatchResult,
  type Outcomes,
  type Request,
  type RequestParameters,
  type ExpiredBatchResult,
} from './sql/requests.js';
import { buildApplyStatement } from './sql/statements.js';

/** RDS Proxy pins a connection that sends a statement above 16 KB. This also keeps a batch down to a few ms. */
const MAX_BATCH_BYTES = 15_400;

/** The maximum number of direct grants that one batch confirms. */
const MAX_CONFIRMATIONS = 100;

/** How long acquires get `retry-later` while the server does not respond. A paused Aurora can take as long to wake. */
const MAX_STARTUP_MS = 30_000;

const RETRY_LATER: RetryLaterResult = {
  status: 'retry-later',
  retryAfterMs: 100,
  reason: 'PostgreSQL has given no connection yet, or is still busy with earlier requests',
};

/** Takes the next consecutive tokens of a batch: at least one, and as many of `requested` as can be spared. */
export type TakeTokens = (requested: number) => { token: number; tokenCount: number };

/** A request, and where its outcome goes. */
export interface Operation<Kind extends RequestParameters['kind'] = RequestParameters['kind']> {
  request: Request & { parameters: { kind: Kind } };
  /** How many tokens it could use, if it needs any. */
  tokens?: number;
  resolve(outcome: Outcomes[Kind], takeTokens: TakeTokens): void;
  reject(error: unknown): void;
  /** Called instead of `reject` if the operation could not be sent in time, though the server may be well. */
  retryLater?(result: RetryLaterResult): void;
  /** Called if it was sent and got no response. It may have taken effect, or may yet until the timeout is over. */
  onOutcomeUnknown?(): void;
}

interface Queued {
  readonly operation: Operation;
  readonly addedAt: number;
}

/**
 * Sends operations in batches, one batch at a time. That keeps them in order and on one connection, and the slower a
 * commit is, the more operations share the next.
 */
export class OperationQueue {
  private queued: Queued[] = [];
  private readonly connectionListeners: ((connected: boolean) => void)[] = [];
  private sending: Promise<void> | undefined;
  /** Turns `performance.now()` into the server's clock, or a little later. Until the first answer it is a guess. */
  private clockOffsetMs = performance.timeOrigin;
  /** Set while the server has not answered. After this moment it counts as down, not as starting. */
  private startupDeadline: number | undefined;
  private idleSince = 0;
  private lastResponseTime = -Infinity;

  /**
   * @param channel Gives the channel on which this process listens.
   * @param onResponse Gets the hints of each batch, after its outcomes.
   */
  constructor(
    private readonly database: Database,
    private readonly schema: string,
    private readonly timeoutMs: number,
    private readonly channel: () => string | undefined,
    private readonly onResponse: (hints: string[]) => void,
  ) {}

  /** Whether the server has just answered, so that an operation is late only because of the backlog. */
  get isResponsive(): boolean {
    return performance.now() - this.lastResponseTime < this.timeoutMs;
  }

  /** Adds an operation to the next batch. */
  add<Kind extends RequestParameters['kind']>(operation: Operation<Kind>): void {
    this.queued.push({ operation, addedAt: performance.now() });
    this.sending ??= this.sendAll();
  }

  /**
   * Calls `task` when a connection is ready. What it adds is written to the socket at once, ahead of the backlog, so it
   * arrives even if the event loop is then blocked. If there is no connection to be had, `task` gets `false`.
   */
  whenConnected(task: (connected: boolean) => void): void {
    this.connectionListeners.push(task);
    this.sending ??= this.sendAll();
  }

  /** The `performance.now()` before which the server's clock cannot reach this time. */
  toLocalTime(serverTime: number): number {
    return serverTime - this.clockOffsetMs;
  }

  /** Resolves when every operation has its answer. */
  async waitUntilDrained(): Promise<void> {
    await this.sending;
  }

  private async sendAll(): Promise<void> {
    if (performance.now() - this.idleSince > MAX_STARTUP_MS) this.startupDeadline = undefined;
    const timer = setInterval(() => this.expireOperations(), this.timeoutMs / 4);
    try {
      while (this.queued.length > 0 || this.connectionListeners.length > 0) {
        await setImmediate();
        await this.sendBatch();
      }
    } finally {
      clearInterval(timer);
      this.idleSince = performance.now();
      this.sending = undefined;
    }
  }

  /** The batch is made only when there is a connection for it, so that until then its operations can be deferred. */
  private async sendBatch(): Promise<void> {
    let batch: Queued[] = [];
    let sentAt = 0;
    const statement = (): string | undefined => {
      const requests = new RequestList();
      batch = this.takeBatch(requests);
      sentAt = performance.now();
      const deadline = Math.ceil(sentAt + this.clockOffsetMs + this.timeoutMs);
      const settings = { channel: this.channel(), deadline, ...countTokens(batch) };
      return batch.length === 0 ? undefined : buildApplyStatement(this.schema, requests, settings);
    };
    const requeueBatch = (mayHaveRun: boolean): void => {
      if (mayHaveRun) batch.forEach(({ operation }) => operation.onOutcomeUnknown?.());
      this.queued.unshift(...batch.splice(0));
    };

    this.startupDeadline ??= performance.now() + MAX_STARTUP_MS;
    let applied: BatchResult | ExpiredBatchResult | undefined;
    try {
      applied = await this.database.run<BatchResult | ExpiredBatchResult | undefined>(statement, requeueBatch);
    } catch (error) {
      batch.forEach(({ operation }) => operation.onOutcomeUnknown?.());
      return this.fail(batch, error);
    }
    this.startupDeadline = undefined;
    if (applied === undefined) return;
    this.lastResponseTime = performance.now();
    this.clockOffsetMs = applied.now - sentAt;
    // An answer that says "too late" in time means that the offset was wrong, and it has brought the right one.
    if (!('outcomes' in applied)) return requeueBatch(false);

    const { outcomes, firstToken, reserved, hints } = applied;
    const takeTokens = createTokenAllocator(firstToken, reserved - countTokens(batch).required);
    batch.forEach(({ operation }, index) => operation.resolve(outcomes[index], takeTokens));
    this.onResponse(hints);
  }

  private takeBatch(requests: RequestList): Queued[] {
    this.expireOperations();
    const backlog = this.queued;
    this.queued = [];
    for (const task of this.connectionListeners.splice(0, MAX_CONFIRMATIONS)) task(true);
    const minCount = Math.max(this.queued.length, 1);
    this.queued = this.queued.concat(backlog);

    for (const { operation } of this.queued) {
      if (!requests.add(operation.request, requests.length < minCount ? Infinity : MAX_BATCH_BYTES)) break;
    }
    return this.queued.splice(0, requests.length);
  }

  private fail(batch: Queued[], error: unknown): void {
    const wasSent = batch.length > 0;
    if (error instanceof TimeoutError) {
      // A server that is silent on an open connection is not waking.
      if (wasSent) this.startupDeadline = 0;
    } else if (!isServerStarting(error)) {
      this.startupDeadline = undefined;
    }
    // Whatever kept one batch from being sent stops the next too. But a connection that is slow may yet come.
    const failed = wasSent || error instanceof TimeoutError ? batch : this.queued.splice(0);
    for (const { operation } of failed) {
      if (isServerStarting(error) && this.canRetryLater(operation)) operation.retryLater?.(RETRY_LATER);
      else operation.reject(error);
    }
    for (const task of this.connectionListeners.splice(0)) task(false);
  }

  /** Gives `retry-later` to acquires that are queued for half the timeout, and rejects operations that have timed out. */
  private expireOperations(): void {
    const now = performance.now();
    const firstRecent = this.queued.findIndex(({ addedAt }) => now - addedAt < this.timeoutMs / 2);
    if (firstRecent === 0) return;
    const late = this.queued.splice(0, firstRecent < 0 ? this.queued.length : firstRecent);
    const remainsQueued = ({ operation, addedAt }: Queued): boolean =>
      now - addedAt < this.timeoutMs && !this.canRetryLater(operation);
    const dropped = late.filter((queued) => !remainsQueued(queued));
    this.queued = late.filter(remainsQueued).concat(this.queued);

    let error: Error | undefined;
    for (const { operation } of dropped) {
      if (this.canRetryLater(operation)) operation.retryLater?.(RETRY_LATER);
      else operation.reject((error ??= new TimeoutError('PostgreSQL could not be reached', this.timeoutMs)));
    }
  }

  private canRetryLater(operation: Operation): boolean {
    return operation.retryLater !== undefined && performance.now() < (this.startupDeadline ?? Infinity);
  }
}

function countTokens(batch: Queued[]): { required: number; requested: number } {
  const claims = batch.flatMap(({ operation }) => operation.tokens ?? []);
  return { required: claims.length, requested: claims.reduce((sum, tokens) => sum + tokens, 0) };
}

/** Allocates a batch's tokens in order. `spareCount` of them are beyond the one that each grant must have. */
function createTokenAllocator(next: number, spareCount: number): TakeTokens {
  return (requested) => {
    const extra = Math.max(0, Math.min(requested - 1, spareCount));
    const token = next;
    next += 1 + extra;
    spareCount -= extra;
    return { token, tokenCount: 1 + extra };
  };
}
