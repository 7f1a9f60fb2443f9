import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { LockStoreError, LockUsageError } from '../../errors.js';
import type { LinkedList } from '../../util/linked-list.js';
import { runInRootContext } from '../../util/root-context.js';
import type { Task } from '../../util/timer-queue.js';
import { WaitGroup } from '../../util/wait-group.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { LockStore, StoreConnection, StoreContext } from '../contract/store.js';
import { InFlightLimiter, type LimitedOperation, type Priority } from './in-flight-limiter.js';

/** The error of a failed store operation. */
export type StoreError = LockStoreError | LockUsageError;

/** Calls one method of the store. */
export type StoreOperation<T> = (connection: StoreConnection) => PromiseLike<T>;

/** Receives the outcome of a store operation. Exactly one of `onResult` and `onError` is called. */
export interface ResultHandler<T> {
  onResult(result: T): void;
  onError(error: StoreError): void;
  /** Receives a result that arrives after the timeout. */
  onLateResult?(result: T): void;
}

/** Creates the error of a call that is rejected because of shutdown. */
export function createShutdownError(): LockStoreError {
  return new LockStoreError('The app is closing and takes no new locks.', new Error('Shutdown has begun'));
}

/** The core's only access to the store. It connects on first use, and applies timeouts and the in-flight limit. */
export class StoreClient {
  /** The operations and leases that must end before the connection closes. */
  readonly pending = new WaitGroup();
  readonly limiter = new InFlightLimiter();
  isClosed = false;
  /** Includes a random part, because host names and pids repeat among containers. */
  private readonly id = `${hostname().replace(/[^\w.-]/g, '_')}:${process.pid}:${randomBytes(6).toString('base64url')}`;
  private readonly ownerPrefix = `${this.id}/`;
  private ownerCount = 0;
  private connection?: StoreConnection;

  constructor(
    private readonly store: LockStore,
    readonly runtime: LockRuntime,
    private readonly hintListener: Pick<StoreContext, 'wake' | 'recheck'>,
  ) {}

  /** Returns a unique owner, of the form `<host>:<pid>:<random>/<serial>`. */
  createOwner(): string {
    return this.ownerPrefix + (this.ownerCount++).toString(36);
  }

  /** Returns the connection, and opens it on the first call. */
  connect(): StoreConnection {
    if (this.isClosed) throw createShutdownError();
    if (this.connection) return this.connection;
    const { settings, reporter } = this.runtime;
    const { prefix, storeTimeout } = settings;
    const context = { prefix, storeTimeout, clientId: this.id, warn: reporter.warnOnce, ...this.hintListener };
    this.connection = runInRootContext(() => this.store.connect(context));
    this.limiter.maxInFlight = this.connection.maxInFlight ?? this.limiter.maxInFlight;
    return this.connection;
  }

  /** Sends a claim operation within the in-flight limit. */
  submit<T>(operation: StoreOperation<T>, priority: Priority, now: number, handler: ResultHandler<T>): StoreCall<T> {
    const call = new StoreCall(this, now, operation, handler);
    this.limiter.submit(call, priority);
    return call;
  }

  /** Sends an operation that bypasses the in-flight limit, because the store may complete it out of order. */
  request<T>(operation: StoreOperation<T>): Promise<T> {
    return new Promise((onResult, onError) => {
      new StoreCall(this, performance.now(), operation, { onResult, onError }).send();
    });
  }

  /** Converts the store's error `cause` to the error that callers receive, and records the outage. */
  wrapStoreError(cause: unknown): StoreError {
    if (cause instanceof LockUsageError) return cause;
    if (this.isClosed) return createShutdownError();
    // Node's error for a host with several addresses has a code and no message.
    const { message, code } = Object(cause) as { message?: string; code?: string };
    const details = `The lock store failed: ${JSON.stringify(message || code || String(cause))}`;
    const error = new LockStoreError('The lock store failed.', cause, details);
    this.runtime.reporter.recordStoreFailure(error);
    return error;
  }

  async close(hasAbandonedLeases: boolean): Promise<void> {
    this.isClosed = true;
    await this.connection?.close(hasAbandonedLeases);
  }
}

/** One store operation and its timeout. */
export class StoreCall<T> implements Task, LimitedOperation {
  heapIndex = -1;
  previous?: LimitedOperation;
  next?: LimitedOperation;
  backlog?: LinkedList<LimitedOperation>;
  wasQueued = false;
  /** Assigned by the limiter. It is 0 while the call is queued, or if it bypasses the limit. */
  private sequenceNumber = 0;
  private isSettled = false;

  constructor(
    private readonly client: StoreClient,
    private startTime: number,
    private readonly operation: StoreOperation<T>,
    private readonly handler: ResultHandler<T>,
  ) {
    const { timers, settings } = client.runtime;
    client.pending.increment();
    timers.schedule(this, startTime + settings.storeTimeout);
  }

  /** Never later than the send time. Time in the backlog does not count while the store keeps responding. */
  get timeoutStartTime(): number {
    return this.backlog ? Math.max(this.startTime, this.client.limiter.lastResponseTime) : this.startTime;
  }

  /** True once the limiter has sent the call. */
  get wasSent(): boolean {
    return this.sequenceNumber > 0;
  }

  send(sequenceNumber: number = 0): void {
    this.sequenceNumber = sequenceNumber;
    this.startTime = Math.max(this.startTime, this.client.limiter.lastResponseTime);
    runInRootContext(() => {
      let response: PromiseLike<T>;
      try {
        response = this.operation(this.client.connect());
      } catch (error) {
        response = Promise.reject(error);
      }
      response.then(
        (result) => this.handleResult(result),
        (cause) => this.handleRejection(cause),
      );
    });
  }

  /**
   * Discards the call if it is still queued. Its handler is then not called.
   *
   * @returns True if it was discarded.
   */
  cancel(): boolean {
    if (!this.client.limiter.dequeue(this)) return false;
    this.complete();
    return true;
  }

  onDue(now: number, dueTime: number): void {
    const { timers, settings } = this.client.runtime;
    const deadline = this.timeoutStartTime + settings.storeTimeout;
    if (dueTime < deadline && !this.client.isClosed) return timers.schedule(this, deadline);
    if (timers.extendAfterStall(this, now, dueTime)) return;
    // The backlog is not sent after a timeout: that would add load to a store that is already too slow.
    this.fail(new Error(`No answer within the storeTimeout of ${settings.storeTimeout} ms`));
  }

  private handleResult(result: T): void {
    if (this.isSettled) return this.handler.onLateResult?.(result);
    this.isSettled = true;
    if (this.wasSent) this.client.limiter.recordResponse(performance.now());
    this.handler.onResult(result);
    this.complete();
    this.client.limiter.sendBacklog();
  }

  private handleRejection(cause: unknown): void {
    if (this.isSettled) return;
    this.fail(cause);
    this.client.limiter.sendBacklog();
  }

  private fail(cause: unknown): void {
    this.isSettled = true;
    this.client.limiter.dequeue(this);
    this.handler.onError(this.client.wrapStoreError(cause));
    this.complete();
  }

  private complete(): void {
    const { runtime, limiter, pending } = this.client;
    runtime.timers.cancel(this);
    limiter.recordCompletion(this.sequenceNumber);
    pending.decrement();
  }
}
