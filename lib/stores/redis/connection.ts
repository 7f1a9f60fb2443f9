import { Command, Redis, type RedisOptions } from 'ioredis';
import { sanitizeError, isReplyError } from './errors.js';

/** The minimum connect timeout, whatever `storeTimeout` is. TLS and DNS take several round trips. */
const MIN_CONNECT_TIMEOUT_MS = 2_000;

/** Silence is measured in timer ticks and not in time, so a blocked event loop counts as one tick. */
const SILENCE_CHECK_COUNT = 4;

/** Overrides the user's options: no queueing, resending or reconnecting by ioredis, and one format of keys and replies. */
const FIXED_OPTIONS = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  sentinelRetryStrategy: null,
  commandTimeout: undefined,
  socketTimeout: undefined,
  blockingTimeout: undefined,
  disconnectTimeout: 0,
  enableOfflineQueue: true,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  showFriendlyErrorStack: false,
  // twemproxy hangs up on `CLIENT`.
  disableClientInfo: true,
  maintNotifications: 'disabled',
  // TCP keep-alive lets an idle holder detect a reboot of the server within the grace period.
  keepAlive: 1_000,
  noDelay: true,
  role: 'master',
  readOnly: false,
  monitor: false,
  keyPrefix: '',
  stringNumbers: false,
  protocol: 2,
  replyMapping: 'legacy',
};

/** One socket to Redis, from its opening to its end. Its commands run in order, and `WAIT` covers them. */
export class Connection {
  readonly client: Redis;
  /** Set when the connection has ended. */
  endReason?: Error;
  /** The scripts whose source has been sent on it. */
  readonly loadedScripts = new Set<object>();
  private pendingCount = 0;
  private silentCheckCount = 0;
  private lastReplyTime = 0;
  private timer?: NodeJS.Timeout;

  constructor(
    options: RedisOptions,
    private readonly timeoutMs: number,
    private readonly onEnd?: (error: Error) => void,
  ) {
    const connectTimeout = Math.max(timeoutMs, MIN_CONNECT_TIMEOUT_MS);
    this.client = new Redis({
      ...options,
      ...(FIXED_OPTIONS as unknown as RedisOptions),
      connectTimeout,
      sentinelCommandTimeout: options.sentinelCommandTimeout ?? connectTimeout / 2,
    });
    // Every emitted error is fatal: after a failed SELECT, ioredis would continue in another database.
    this.client.on('error', (error: Error) => this.end(error));
    this.client.on('end', () => this.end(new Error('The connection to Redis was closed')));
  }

  /** Connects, and runs the handshake, within a bounded time. */
  async open(handshake?: (connection: Connection) => Promise<void>): Promise<void> {
    const { connectTimeout = 0, sentinels } = this.client.options;
    const openTimeoutMs = connectTimeout * (1 + (sentinels?.length ?? 0));
    const onTimeout = (): void => this.end(new Error(`Redis did not accept a connection within ${openTimeoutMs} ms`));
    this.timer = setTimeout(onTimeout, openTimeoutMs);
    try {
      await this.client.connect();
      clearTimeout(this.timer);
      // The handshake takes several round trips, so it is bounded by silence, like all later commands.
      if (!this.endReason) this.watchSilence(connectTimeout);
      await handshake?.(this);
    } catch (error) {
      this.end(error as Error);
    }
    if (this.endReason) {
      // A pending Sentinel lookup may have opened more sockets since the connection ended.
      this.client.disconnect();
      throw this.endReason;
    }
    this.watchSilence(this.timeoutMs);
  }

  /** Returns the time since the last reply while one is outstanding, or else 0. */
  getSilenceMs(now: number): number {
    return this.pendingCount > 0 ? now - this.lastReplyTime : 0;
  }

  /** Sends `command` immediately. */
  call<T>(command: string, args: string[] = []): Promise<T> {
    if (this.pendingCount++ === 0) this.lastReplyTime = performance.now();
    // `client.call` would flatten the arguments, which takes longer than all the rest of it.
    const request = new Command(command, [], { replyEncoding: 'utf8' });
    request.args = args;
    return (this.client.sendCommand(request) as Promise<T>).then(this.onReply, this.onError);
  }

  /** Writes the commands of `send` to the socket in one call. */
  pipeline(send: () => void): void {
    const { stream } = this.client;
    stream.cork();
    try {
      send();
    } finally {
      stream.uncork();
    }
  }

  end(error: Error): void {
    if (this.endReason) return;
    this.endReason = sanitizeError(error);
    clearTimeout(this.timer);
    this.client.disconnect();
    this.onEnd?.(this.endReason);
  }

  private readonly onReply = <T>(value: T): T => {
    this.silentCheckCount = 0;
    if (--this.pendingCount > 0) this.lastReplyTime = performance.now();
    return value;
  };

  private readonly onError = (error: Error): never => {
    this.onReply(undefined);
    if (!isReplyError(error)) this.end(error);
    throw this.endReason ?? sanitizeError(error);
  };

  private watchSilence(limitMs: number): void {
    clearTimeout(this.timer);
    this.timer = setInterval(() => {
      if (this.pendingCount === 0 || ++this.silentCheckCount <= SILENCE_CHECK_COUNT) return;
      this.end(new Error(`Redis was silent for ${limitMs} ms`));
    }, limitMs / SILENCE_CHECK_COUNT).unref();
  }
}
