import { randomBytes } from 'node:crypto';
import pg, { type Client } from 'pg';
import type { StoreContext } from '../../core/contract/store.js';
import { computeBackoffMs } from '../../util/backoff.js';
import { withTimeout } from '../../util/timeout.js';
import { destroySocket, ignoreError } from './connection-pool.js';
import type { Settings } from './options.js';
import { MAX_HEARTBEAT_MS } from './sql/queue.js';

/** The minimum interval between probe notifications, which are sent with a waiter's request: just under a heartbeat. */
const PROBE_INTERVAL_MS = MAX_HEARTBEAT_MS - 1_000;

/** How long after a probe waiters may rely on notifications: just over a heartbeat. */
const PROBE_VALIDITY_MS = MAX_HEARTBEAT_MS + 2_000;

/** The bounds of the backoff between failed attempts to listen. */
const INITIAL_RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 30_000;

/** The number of consecutive failures that is logged. Any restart of the server causes fewer. */
const WARNING_FAILURE_COUNT = 3;

/**
 * Receives hints on a connection of its own. LISTEN can succeed and deliver nothing, so it counts as working only
 * after a notification sent through the pool has arrived. It has no timer, so an idle app sends nothing.
 */
export class Listener {
  /** Where others should send hints. Undefined once it is certain that none will arrive. */
  channel: string | undefined;
  /** Whether hints are known to arrive. While they are not, waiters poll. */
  isDelivering = false;

  private readonly closing = new AbortController();
  private client: Client | undefined;
  private onProbe: (() => void) | undefined;
  private isProbing = false;
  private verificationTime = -Infinity;
  private nextAttemptTime = 0;
  private failureCount = 0;

  /** @param sendProbe Sends a notification to `channel` the way that other processes do. */
  constructor(
    private readonly target: Settings['listen'],
    private readonly context: StoreContext,
    private readonly sendProbe: () => Promise<unknown>,
    private readonly onHint: (hint: string) => void,
  ) {
    if (target !== undefined) this.channel = `nestjs_locked_${randomBytes(12).toString('hex')}`;
  }

  /** True if a recent probe has shown that hints arrive. A firewall may drop an idle connection silently. */
  get isRecentlyVerified(): boolean {
    return this.isDelivering && performance.now() - this.verificationTime < PROBE_VALIDITY_MS;
  }

  /** Starts to listen if it is time to try. Call it when the server has just answered. */
  start(): void {
    if (this.target === undefined || this.channel === undefined) return;
    if (this.client === undefined && performance.now() >= this.nextAttemptTime) void this.listen(this.target);
  }

  /** Verifies periodically that the connection has not died silently. Call it when a waiter depends on it. */
  verify(): void {
    const { client } = this;
    if (client === undefined || !this.isDelivering || this.isProbing) return;
    if (performance.now() - this.verificationTime < PROBE_INTERVAL_MS) return;
    this.runProbe().then(
      (arrived) => arrived || this.dropClient(client),
      () => this.dropClient(client),
    );
  }

  /** Stops listening permanently. */
  close(): void {
    this.channel = undefined;
    this.isDelivering = false;
    this.closing.abort(new Error('The PostgreSQL lock store is closed.'));
    if (this.client !== undefined) this.dropClient(this.client);
  }

  private async listen(target: NonNullable<Settings['listen']>): Promise<void> {
    let client: Client | undefined;
    try {
      const config = target.config();
      client = this.client = new pg.Client({ fallback_application_name: 'nestjs-locked', ...config });
      client.on('error', () => this.dropClient(client));
      client.on('notification', ({ payload = '' }) => (payload === 'probe' ? this.onProbe?.() : this.onHint(payload)));
      await this.applyTimeout(client.connect(), config.connectionTimeoutMillis);
      const isBehindPooler = await this.applyTimeout(isPooled(client));
      // In transaction mode, LISTEN would stay behind on a server connection that then serves others.
      if (isBehindPooler && !target.isExplicit) return this.close();
      await this.applyTimeout(client.query(`LISTEN ${this.channel}`));
      if (await this.runProbe()) return this.markListening(client);
      if (!isBehindPooler) throw new Error('no notification arrives');
      this.warn('the pooler at that address delivers no notification');
      await this.applyTimeout(client.query('UNLISTEN *')).finally(() => this.close());
    } catch (error) {
      this.dropClient(client);
      this.nextAttemptTime =
        performance.now() + computeBackoffMs(this.failureCount++, INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
      if (this.failureCount === WARNING_FAILURE_COUNT) this.warn((error as Error).message);
    }
  }

  private markListening(client: Client): void {
    if (client !== this.client) return;
    this.failureCount = 0;
    this.isDelivering = true;
    // Any hint until now was lost.
    this.context.wake();
    this.context.recheck();
  }

  private warn(reason: string): void {
    if (this.closing.signal.aborted) return;
    this.context.warn(
      `Waiters poll PostgreSQL, since LISTEN does not work (${reason}). ` +
        'Set the option "listen" to a direct URL of the same database, or to false.',
    );
  }

  /** Sends a probe notification, and resolves to true if it arrives. */
  private async runProbe(): Promise<boolean> {
    this.isProbing = true;
    try {
      const arrival = new Promise<boolean>((resolve) => (this.onProbe = () => resolve(true)));
      await this.sendProbe();
      const arrived = await this.applyTimeout(arrival).catch(() => false);
      if (arrived) this.verificationTime = performance.now();
      return arrived;
    } finally {
      this.isProbing = false;
    }
  }

  private dropClient(client: Client | undefined): void {
    if (client === undefined || client !== this.client) return;
    this.client = undefined;
    client.end().catch(ignoreError);
    destroySocket(client);
    if (!this.isDelivering) return;
    this.isDelivering = false;
    // Waiters repeat their requests, and then poll.
    this.context.wake();
  }

  private applyTimeout<T>(work: Promise<T>, ms?: number): Promise<T> {
    return withTimeout(work, ms || this.context.storeTimeout, 'PostgreSQL did not answer', this.closing.signal);
  }
}

/** What pg keeps of a connection's handshake. */
interface Handshake {
  processID: number;
  connectionParameters: { application_name?: string; fallback_application_name?: string };
}

/**
 * Whether the server's process may be shared with other clients. It is not if it has the id that the client was told,
 * or was started with the client's own name, as behind Neon's proxy. A pooler invents the id, and sets the name later.
 */
async function isPooled(client: Client): Promise<boolean> {
  const { processID, connectionParameters: sent } = client as Client & Handshake;
  const name = pg.escapeLiteral(sent.application_name || sent.fallback_application_name || '');
  const { rowCount } = await client.query(`SELECT FROM pg_settings WHERE name = 'application_name'
    AND (pg_backend_pid() = ${processID} OR source = 'client' AND setting = ${name})`);
  return rowCount === 0;
}
