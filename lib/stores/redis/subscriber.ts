import type { RedisOptions } from 'ioredis';
import type { Connection } from './connection.js';
import { Reconnector } from './reconnector.js';
import { getErrorCode, isReplyError } from './errors.js';

/** The channels and callbacks of a `Subscriber`. */
export interface SubscriberOptions {
  getRedisOptions(): RedisOptions;
  readonly timeoutMs: number;
  readonly channels: string[];
  onMessage(channel: string, message: string): void;
  onUp?(): void;
  onDown?(): void;
}

/** Stays subscribed to some channels, if the server allows that. */
export class Subscriber {
  private readonly reconnector: Reconnector;
  private subscribedConnection?: Connection;

  constructor(private readonly options: SubscriberOptions) {
    this.reconnector = new Reconnector({
      getRedisOptions: () => ({ ...options.getRedisOptions(), failoverDetector: false }),
      timeoutMs: options.timeoutMs,
      maxRetryDelayMs: 1_000,
      handshake: (connection) => this.subscribe(connection),
      onUp: () => this.isSubscribed && options.onUp?.(),
      onDown: () => options.onDown?.(),
    });
  }

  get isSubscribed(): boolean {
    return this.subscribedConnection !== undefined && this.subscribedConnection === this.reconnector.connection;
  }

  /** Sends `PING`. A connection that does not reply is replaced. */
  ping(): void {
    this.reconnector.connection?.call('ping').catch(() => {});
  }

  reset(): void {
    this.reconnector.reset();
  }

  close(): void {
    this.reconnector.close();
  }

  private async subscribe(connection: Connection): Promise<void> {
    connection.client.on('message', (channel: string, message: string) => this.options.onMessage(channel, message));
    try {
      await connection.call('subscribe', this.options.channels);
      this.subscribedConnection = connection;
    } catch (error) {
      if (!isReplyError(error) || getErrorCode(error) === 'NOAUTH') throw error;
    }
  }
}
