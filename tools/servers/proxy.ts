import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { findFreePort, HOST } from './ports.js';

type Fault = 'none' | 'cut' | 'black-hole' | 'drop-replies';

/** One connection through the proxy. After it loses bytes in one direction, it forwards no more in that direction. */
interface ProxiedConnection {
  client: Socket;
  server: Socket;
  hasLostRequests?: boolean;
  hasLostReplies?: boolean;
  /** Requests are forwarded only after this promise resolves. */
  requestGate?: Promise<void>;
}

/** A TCP proxy in front of one loopback server, with fault injection. */
export class TcpProxy {
  readonly host = HOST;
  private readonly links = new Set<ProxiedConnection>();
  private readonly listener = createServer({ noDelay: true }, (client) => this.accept(client));
  private fault: Fault = 'none';
  private latencyMs = 0;
  private pendingReplyDrop?: { request?: string | RegExp; link?: ProxiedConnection; onDropped: () => void };

  constructor(
    readonly port: number,
    private targetPort: number,
  ) {}

  /** How many connections are open. */
  get connections(): number {
    return this.links.size;
  }

  /** Closes every connection, and each new one, until `heal`. */
  disconnectAll(): void {
    this.fault = 'cut';
    this.links.forEach((link) => this.close(link));
  }

  /** Drops all data and close events in both directions. Connections stay open. */
  blackHole(): void {
    this.fault = 'black-hole';
  }

  /** Forwards requests, and drops the replies. */
  dropReplies(): void {
    this.fault = 'drop-replies';
  }

  /**
   * Loses one reply and closes its connection; the client can reconnect at once. With `request`, it is the first reply
   * after a request that contains that text. Resolves when it has happened.
   */
  dropNextReplyThenDisconnect(request?: string | RegExp): Promise<void> {
    return new Promise((onDropped) => (this.pendingReplyDrop = { request, onDropped }));
  }

  /** Delays all data by `ms` in each direction, preserving its order. */
  delay(ms: number): void {
    this.latencyMs = ms;
  }

  /**
   * Buffers the requests of the currently open connections until the returned function is called. They then arrive
   * even if the client has disconnected, like retransmitted packets. New connections are unaffected.
   */
  holdRequests(): () => void {
    let deliver!: () => void;
    const requestGate = new Promise<void>((resolve) => (deliver = resolve));
    for (const link of this.links) link.requestGate = requestGate;
    return deliver;
  }

  /** Routes new connections to `target`, like an endpoint in a failover. It closes the others unless `keepsConnections`. */
  switchTo(target: { port: number }, { keepsConnections = false } = {}): void {
    this.targetPort = target.port;
    if (!keepsConnections) this.links.forEach((link) => this.close(link));
  }

  /** Ends all faults, and closes the connections that lost data. `keepsBrokenConnections` leaves those open and silent instead. */
  clearFaults({ keepsBrokenConnections = false } = {}): void {
    this.fault = 'none';
    this.latencyMs = 0;
    this.pendingReplyDrop = undefined;
    for (const link of this.links)
      if (!keepsBrokenConnections && (link.hasLostRequests || link.hasLostReplies)) this.close(link);
  }

  async listen(): Promise<this> {
    await once(this.listener.listen(this.port, HOST), 'listening');
    return this;
  }

  async stop(): Promise<void> {
    this.disconnectAll();
    await new Promise((resolve) => this.listener.close(resolve));
  }

  private accept(client: Socket): void {
    if (this.fault === 'cut') return void client.destroy();
    const link = { client, server: connect({ port: this.targetPort, host: HOST, noDelay: true }) };
    this.links.add(link);
    this.relay(link, link.client, link.server, (data) => this.shouldForwardRequest(link, data));
    this.relay(link, link.server, link.client, (data) => this.shouldForwardReply(link, data));
  }

  /** `shouldForward` filters each chunk; called without a chunk, it filters the close event. */
  private relay(link: ProxiedConnection, from: Socket, to: Socket, shouldForward: (data?: Buffer) => boolean): void {
    let queue: Promise<unknown> = Promise.resolve();
    const deliver = (action: () => void): void => {
      const latencyMs = this.latencyMs > 0 && sleep(this.latencyMs, null, { ref: false });
      queue = Promise.all([queue, latencyMs, from === link.client && link.requestGate]).then(action);
    };
    from.on('error', () => {}); // 'close' follows.
    from.on('data', (data: Buffer) => shouldForward(data) && deliver(() => to.write(data)));
    from.on('close', () => {
      if (to.destroyed) this.links.delete(link);
      else if (shouldForward()) deliver(() => to.destroySoon());
    });
  }

  private shouldForwardRequest(link: ProxiedConnection, data?: Buffer): boolean {
    link.hasLostRequests ||= this.fault === 'black-hole';
    if (this.pendingReplyDrop?.request && data && contains(data.toString(), this.pendingReplyDrop.request))
      this.pendingReplyDrop.link ??= link;
    return !link.hasLostRequests;
  }

  private shouldForwardReply(link: ProxiedConnection, data?: Buffer): boolean {
    if (data && this.pendingReplyDrop && (!this.pendingReplyDrop.request || this.pendingReplyDrop.link === link)) {
      this.pendingReplyDrop.onDropped();
      this.pendingReplyDrop = undefined;
      this.close(link);
      return false;
    }
    link.hasLostReplies ||= this.fault === 'black-hole' || this.fault === 'drop-replies';
    return !link.hasLostReplies;
  }

  private close(link: ProxiedConnection): void {
    link.client.destroy();
    link.server.destroy();
    this.links.delete(link);
  }
}

/** Starts a proxy in front of a server of the tests' own. */
export async function startProxy(target: number | { port: number }): Promise<TcpProxy> {
  return new TcpProxy(await findFreePort(), typeof target === 'number' ? target : target.port).listen();
}

function contains(text: string, part: string | RegExp): boolean {
  return typeof part === 'string' ? text.includes(part) : part.test(text);
}
