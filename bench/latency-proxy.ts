import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { findFreePort, HOST } from '../tools/servers/ports.js';

/** The longest blocking sleep between two polls of the sockets. */
const MAX_SLEEP_MS = 0.1;
const NEVER_NOTIFIED = new Int32Array(new SharedArrayBuffer(4));

/**
 * A TCP proxy with a fixed latency in each direction. It avoids Node's timers, which have a resolution of 1 ms and
 * fire earlier in a busy process: a polling implementation would see a lower latency.
 */
export class LatencyProxy {
  readonly #latencyMs: number;
  readonly #server = createServer({ noDelay: true });
  readonly #sockets = new Set<Socket>();
  readonly #inFlight: { dueTime: number; deliver: () => void }[] = [];

  constructor(latencyMs: number) {
    this.#latencyMs = latencyMs;
  }

  /** Returns a URL that reaches the loopback server of `url` through this proxy. */
  async open(url: string): Promise<string> {
    const address = new URL(url);
    const port = Number(address.port);
    this.#server.on('connection', (client) => {
      const server = connect({ port, host: HOST, noDelay: true });
      this.#relay(client, server);
      this.#relay(server, client);
    });
    address.port = String(await findFreePort());
    await once(this.#server.listen(Number(address.port), HOST), 'listening');
    return address.href;
  }

  async stop(): Promise<void> {
    for (const socket of this.#sockets) socket.destroy();
    await once(this.#server.close(), 'close');
  }

  #relay(from: Socket, to: Socket): void {
    this.#sockets.add(from);
    from.on('error', () => {}); // 'close' follows.
    from.on('data', (data: Buffer) => this.#send(() => to.write(data)));
    from.on('close', () => this.#send(() => to.destroySoon()));
  }

  #send(deliver: () => void): void {
    if (this.#inFlight.push({ dueTime: performance.now() + this.#latencyMs, deliver }) === 1)
      setImmediate(this.#deliverDueData);
  }

  readonly #deliverDueData = (): void => {
    const inFlight = this.#inFlight;
    Atomics.wait(NEVER_NOTIFIED, 0, 0, Math.min(MAX_SLEEP_MS, inFlight[0].dueTime - performance.now()));
    while (inFlight.length > 0 && inFlight[0].dueTime <= performance.now()) inFlight.shift()!.deliver();
    if (inFlight.length > 0) setImmediate(this.#deliverDueData);
  };
}
