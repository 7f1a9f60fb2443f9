import { once } from 'node:events';
import type { Socket } from 'node:net';
import zookeeper, { type Client } from 'node-zookeeper-client';
import { openClient, type SessionKeys, type SessionRequest } from './driver.js';
import type { Server } from './options.js';

/** More requests wait here, not at the server, so that a long backlog is not taken for a dead connection. */
const MAX_IN_FLIGHT = 256;
/** The library's request counter overflows at 2^31, so a connection is replaced well before. */
const MAX_REQUEST_COUNT = 2 ** 30;
/** The ms that a server gets to confirm the end of a session. */
const CLOSE_TIMEOUT_MS = 500;

/** The connection broke. What was sent over it may or may not have taken effect. */
export class ConnectionLostError extends Error {}

/** The server no longer knows the session that the connection was to go on with. */
export class SessionExpiredError extends ConnectionLostError {}

/** Makes one call of the client library. */
export type Call<T> = (client: Client, done: (error: Error | zookeeper.Exception | null, result: T) => void) => void;

interface Request {
  sentAt: number;
  send(): void;
  reject(error: Error): void;
}

/**
 * One socket to one server. It lasts only while contact is steady: every answer must arrive within a quarter of the
 * session timeout from the sending of the request answered before it. That finds dead connections, and leases rely on it.
 */
export class Connection {
  /** Returns the session's keys after the handshake. */
  readonly opened: Promise<SessionKeys>;
  /** Returns the reason when the connection has ended. */
  readonly ended: Promise<ConnectionLostError>;
  private readonly client: Client;
  private readonly socket: Socket;
  private readonly backlog: Request[] = [];
  private readonly inFlight: Request[] = [];
  private readonly name: string;
  private sentCount = 0;
  private isClosingSession = false;
  /** When the last request that was answered had been sent. The handshake is the first. */
  private lastContactTime = performance.now();
  private maxContactGapMs: number;
  private timer: NodeJS.Timeout;
  private loss?: ConnectionLostError;
  private resolveEnded!: (loss: ConnectionLostError) => void;

  constructor(
    server: Server,
    session: SessionRequest,
    digest: string | undefined,
    private readonly timeoutMs: number,
  ) {
    this.name = `ZooKeeper at ${server.host}:${server.port}`;
    ({ client: this.client, socket: this.socket } = openClient(server, session, digest));
    this.ended = new Promise((resolve) => (this.resolveEnded = resolve));
    this.opened = new Promise((resolve, reject) => {
      this.client.once('connected', () => resolve(this.open()));
      void this.ended.then(reject);
    });

    this.maxContactGapMs = 'sessionId' in session ? Math.min(timeoutMs, session.sessionTimeout / 4) : timeoutMs;
    this.timer = setTimeout(() => this.drop('did not answer the handshake'), this.maxContactGapMs);
    this.client.once('expired', () => this.end(new SessionExpiredError(`${this.name} has expired the session`)));
    this.client.once('authenticationFailed', () => this.drop('refused the credentials'));
    this.socket.on('error', (error) => this.drop(`failed: ${error.message || (error as NodeJS.ErrnoException).code}`));
    // Ahead of the library's listener, which would fail the requests without a reason.
    this.socket.prependListener('close', () => this.drop('closed the connection'));
  }

  /** Whether the connection has not ended. */
  get isAlive(): boolean {
    return this.loss === undefined;
  }

  /** Sends a request. The server carries out a connection's requests in the order of these calls. */
  request<T>(call: Call<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.loss) return reject(this.loss);
      const send = (): void =>
        call(this.client, (error, result) => {
          this.recordResponse(error);
          // The library's exceptions inherit from Error, though its types do not say so.
          const failure = this.loss ?? (error as Error | null);
          if (failure) reject(failure);
          else resolve(result);
        });
      this.backlog.push({ sentAt: 0, send, reject });
      this.sendBacklog();
    });
  }

  /** Ends the session, and with it its ephemeral nodes, if the server answers in time. */
  async closeSession(): Promise<void> {
    if (!this.isAlive) return;
    this.isClosingSession = true;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.drop('did not confirm the end of the session'), CLOSE_TIMEOUT_MS);
    this.client.close();
    await this.ended;
  }

  /** Ends the connection and leaves the session to run out. Resolves when the socket is closed. */
  async disconnect(): Promise<void> {
    this.drop('was left');
    if (!this.socket.closed) await once(this.socket, 'close').catch(() => {});
  }

  private open(): SessionKeys {
    const sessionTimeout = this.client.getSessionTimeout();
    this.maxContactGapMs = sessionTimeout / 4;
    clearTimeout(this.timer);
    this.timer = setInterval(() => this.heartbeat(), Math.min(this.maxContactGapMs / 4, this.timeoutMs / 2));
    return { sessionId: this.client.getSessionId(), sessionPassword: this.client.getSessionPassword(), sessionTimeout };
  }

  private heartbeat(): void {
    const now = performance.now();
    const oldest = this.inFlight[0]?.sentAt ?? now;
    if (now - oldest > this.timeoutMs || now - this.lastContactTime > this.maxContactGapMs)
      return this.drop('stopped answering');
    this.request((client, done) => client.exists('/', done)).catch(() => {});
  }

  private sendBacklog(): void {
    while (!this.isClosingSession && this.backlog.length > 0 && this.inFlight.length < MAX_IN_FLIGHT) {
      if (++this.sentCount > MAX_REQUEST_COUNT) return this.drop('is due for a new connection');
      if (!this.socket.writableCorked) {
        this.socket.cork();
        process.nextTick(() => this.socket.uncork());
      }
      const request = this.backlog.shift()!;
      request.sentAt = performance.now();
      this.inFlight.push(request);
      request.send();
    }
  }

  private recordResponse(error: unknown): void {
    if (this.loss) return;
    const { CONNECTION_LOSS, SESSION_EXPIRED } = zookeeper.Exception;
    if (hasCode(error, CONNECTION_LOSS, SESSION_EXPIRED)) return this.drop('ended the connection');
    if (performance.now() - this.lastContactTime > this.maxContactGapMs)
      return this.drop('was out of contact for too long');
    this.lastContactTime = this.inFlight.shift()!.sentAt;
    this.sendBacklog();
  }

  private drop(reason: string): void {
    if (this.isAlive) this.end(new ConnectionLostError(`${this.name} ${reason}`));
  }

  private end(loss: ConnectionLostError): void {
    if (this.loss) return;
    this.loss = loss;
    clearTimeout(this.timer);
    // Only an error makes the library clear its own connect timer.
    this.socket.destroy(loss);
    for (const request of [...this.inFlight.splice(0), ...this.backlog.splice(0)]) request.reject(loss);
    this.resolveEnded(loss);
  }
}

/** Whether an error is the server's answer with one of these codes. */
export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof zookeeper.Exception && codes.includes(error.code);
}
