import type { RedisOptions } from 'ioredis';
import { computeBackoffMs } from '../../util/backoff.js';
import { Connection } from './connection.js';

/** How long an operation waits while the server refuses connections. It covers a brief interruption. */
const CONNECTION_WAIT_TIMEOUT_MS = 400;

/** The connection settings and callbacks of a `Reconnector`. */
export interface ReconnectorOptions {
  /** Called for each connection, so that it has the latest credentials. */
  getRedisOptions(): RedisOptions;
  readonly timeoutMs: number;
  /** The maximum delay between the starts of two connection attempts. */
  readonly maxRetryDelayMs: number;
  /** Runs before the connection is used. */
  handshake(connection: Connection): Promise<void>;
  onUp?(): void;
  onDown?(error: Error, wasUp: boolean): void;
}

interface ConnectionWaiter {
  readonly startTime: number;
  resolve(connection: Connection): void;
  reject(error: Error): void;
}

/** Keeps one connection open, and replaces it whenever it ends. */
export class Reconnector {
  /** The connection, while one is ready. */
  connection?: Connection;
  private latestConnection?: Connection;
  private waiters: ConnectionWaiter[] = [];
  private failureCount = 0;
  private connectTime = 0;
  private timer?: NodeJS.Timeout;
  private closeReason?: Error;

  constructor(private readonly options: ReconnectorOptions) {
    this.connect();
  }

  /** Waits for a connection, for an operation that started at `startTime`. Waiters resolve in order. */
  waitForConnection(startTime: number): Promise<Connection> {
    if (this.closeReason) return Promise.reject(this.closeReason);
    if (this.connection) return Promise.resolve(this.connection);
    return new Promise((resolve, reject) => this.waiters.push({ startTime, resolve, reject }));
  }

  /** Replaces the connection, also one that is still being opened. */
  reset(): void {
    this.latestConnection?.end(new Error('The connection to Redis was replaced'));
  }

  close(): void {
    this.closeReason = new Error('The connection to Redis was shut down');
    clearTimeout(this.timer);
    this.latestConnection?.end(this.closeReason);
    this.rejectWaiters(Infinity, this.closeReason);
  }

  private connect(): void {
    const { options } = this;
    const connection: Connection = new Connection(options.getRedisOptions(), options.timeoutMs, (error) =>
      this.onEnd(connection, error),
    );
    this.latestConnection = connection;
    this.connectTime = performance.now();
    connection
      .open((opened) => options.handshake(opened))
      .then(
        () => this.onOpen(connection),
        // `onEnd` has handled the error.
        () => {},
      );
  }

  private onOpen(connection: Connection): void {
    if (connection.endReason) return;
    this.connection = connection;
    this.failureCount = 0;
    // An operation that has timed out must not acquire a lock now.
    this.rejectWaiters(
      performance.now() - this.options.timeoutMs,
      new Error('Redis did not connect within storeTimeout'),
    );
    for (const waiter of this.waiters.splice(0)) waiter.resolve(connection);
    this.options.onUp?.();
  }

  private onEnd(connection: Connection, error: Error): void {
    const wasUp = connection === this.connection;
    this.connection = undefined;
    if (this.closeReason) return;
    if (!wasUp)
      this.rejectWaiters(performance.now() - Math.min(CONNECTION_WAIT_TIMEOUT_MS, this.options.timeoutMs / 2), error);
    const delayMs = computeBackoffMs(this.failureCount++, 10, this.options.maxRetryDelayMs) * (0.5 + Math.random() / 2);
    this.timer = setTimeout(() => this.connect(), Math.max(0, this.connectTime + delayMs - performance.now()));
    this.options.onDown?.(error, wasUp);
  }

  private rejectWaiters(cutoffTime: number, error: Error): void {
    const { waiters } = this;
    this.waiters = waiters.filter(({ startTime }) => startTime >= cutoffTime);
    for (const waiter of waiters) if (waiter.startTime < cutoffTime) waiter.reject(error);
  }
}
