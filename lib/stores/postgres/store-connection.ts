import {
  getClientId,
  WAITER_HEARTBEAT_MS,
  WAITER_TIMEOUT_MS,
  type AcquireResult,
  type Claim,
  type ClaimRequest,
  type Grant,
  type LockState,
  type StoreConnection,
  type StoreContext,
} from '../../core/contract/store.js';
import { LockUsageError } from '../../errors.js';
import { withTimeout } from '../../util/timeout.js';
import { PostgresClaim, type ClaimOperations } from './claim.js';
import { ignoreError } from './connection-pool.js';
import { Database } from './database.js';
import { Listener } from './listener.js';
import { OperationQueue, type TakeTokens } from './operation-queue.js';
import type { Settings } from './options.js';
import { MAX_HEARTBEAT_MS } from './sql/queue.js';
import type { Outcomes, Request, RequestParameters } from './sql/requests.js';
import { buildListStatement, PAGE_ROW_COUNT, buildSweepStatement } from './sql/statements.js';
import { Sweeper } from './sweeper.js';
import { Waiters } from './waiters.js';

/** How long `close` waits for the last releases. */
const CLOSE_TIMEOUT_MS = 250;

/** The maximum gain of the server's clock on this process's since the last response. */
const MAX_CLOCK_DRIFT_MS = 20;

/** Every owner matches this. Other text might not even exist in the database's encoding, and fail a whole batch. */
const OWNER_PATTERN = /^[\w.:/-]+$/;

/** One app's locks in PostgreSQL: turns the contract's operations into requests, and their outcomes into replies. */
export class PostgresStoreConnection implements StoreConnection, ClaimOperations {
  private readonly schema: string;
  private readonly database: Database;
  private readonly queue: OperationQueue;
  private readonly listener: Listener;
  private readonly sweeper: Sweeper;
  private readonly waiters = new Waiters((owner) => this.context.wake(owner));

  constructor(
    settings: Settings,
    private readonly context: StoreContext,
  ) {
    const { storeTimeout } = context;
    this.schema = settings.schema;
    this.database = new Database(settings, storeTimeout);
    this.sweeper = new Sweeper(this.database, buildSweepStatement(this.schema, storeTimeout));
    this.listener = new Listener(
      settings.listen,
      context,
      () => this.sendRequest({ kind: 'probe' }),
      (hint) => this.handleHint(hint),
    );
    this.queue = new OperationQueue(
      this.database,
      this.schema,
      storeTimeout,
      () => this.listener.channel,
      (hints) => {
        hints.forEach((hint) => this.handleHint(hint));
        this.listener.start();
      },
    );

    // These connect, and create or upgrade the schema, before the first call. That call reports any other failure.
    this.sweeper.sweep().catch(ignoreError);
    this.sendRequest({ kind: 'inspect' }).catch(
      (error) => error instanceof LockUsageError && context.warn(error.message),
    );
  }

  createClaim(request: ClaimRequest): Claim {
    return new PostgresClaim(this, request);
  }

  disposeClaim(claim: PostgresClaim): void {
    this.waiters.remove(claim.request.owner);
  }

  acquire(claim: PostgresClaim, minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    const { listener, waiters } = this;
    const { key, owner, joinsQueue } = claim.request;
    const heartbeatMs = listener.isRecentlyVerified ? MAX_HEARTBEAT_MS : waiters.heartbeatMs;
    const parameters = createParameters('acquire', claim.request, minHoldMs);
    if (joinsQueue) parameters.queueFor = heartbeatMs + WAITER_TIMEOUT_MS - WAITER_HEARTBEAT_MS;
    // A direct grant expires too soon to guarantee `minHoldMs`.
    if (joinsQueue && listener.isDelivering && minHoldMs === 0) parameters.tokens = tokenCount;

    const { promise, resolve, reject } = Promise.withResolvers<AcquireResult>();
    this.queue.add({
      request: this.request(parameters, key, owner),
      tokens: tokenCount,
      resolve: (outcome, takeTokens) => {
        if (outcome === true) return resolve(this.createGrant(owner, tokenCount, takeTokens));
        if ('permits' in outcome) return resolve({ status: 'permit-mismatch', permits: outcome.permits });
        if (!joinsQueue) return resolve({ status: 'busy' });
        listener.verify();
        resolve(waiters.createBusyResult(claim, outcome, heartbeatMs, !listener.isDelivering));
      },
      reject,
      onOutcomeUnknown: () => this.markOutcomeUnknown(claim),
      // If a waiter's request is delayed only by the backlog, its last result remains valid.
      retryLater: (result) => resolve(this.queue.isResponsive && waiters.has(owner) ? { status: 'busy' } : result),
    });
    // Before the response, so that the probe shares a statement with the heartbeat.
    if (waiters.has(owner)) listener.verify();
    return promise;
  }

  reassign(claim: PostgresClaim, previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    const { key, owner } = claim.request;
    const parameters = createParameters('reassign', claim.request, minHoldMs);
    if (OWNER_PATTERN.test(previousOwner)) parameters.holder = previousOwner;
    return new Promise((resolve, reject) => {
      this.queue.add({
        request: this.request(parameters, key, owner),
        tokens: 1,
        resolve: (isHeld, takeTokens) => resolve(isHeld ? this.createGrant(owner, 1, takeTokens) : { status: 'busy' }),
        reject,
        onOutcomeUnknown: () => this.markOutcomeUnknown(claim),
      });
    });
  }

  renew(claim: PostgresClaim, minHoldMs: number): Promise<boolean> {
    const { key, owner, ttlMs } = claim.request;
    return new Promise((resolve, reject) => {
      const request = this.request({ kind: 'renew', ms: Math.max(ttlMs, minHoldMs) }, key, owner);
      this.queue.add<'renew'>({ request, resolve, reject });
    });
  }

  release(claim: PostgresClaim, minHoldMs: number): Promise<boolean> {
    const { key, owner } = claim.request;
    return new Promise((resolve, reject) => {
      this.queue.add({
        request: this.request({ kind: 'release', ms: minHoldMs }, key, owner),
        resolve: (wasHeld) => {
          this.waiters.remove(owner);
          resolve(wasHeld);
        },
        reject,
        onOutcomeUnknown: () => this.markOutcomeUnknown(claim),
      });
    });
  }

  async inspect(key: string): Promise<LockState> {
    const state = await this.sendRequest({ kind: 'inspect' }, key);
    for (const holder of state.holders) holder.name &&= Buffer.from(holder.name, 'base64').toString();
    return state;
  }

  async *list(prefix: string): AsyncIterable<string[]> {
    const prefixBytes = Buffer.byteLength(this.context.prefix);
    let from = Buffer.from(this.context.prefix + prefix).toString('hex');
    // No UTF-8 text has the byte ff.
    const before = `${from}ff`;
    for (;;) {
      const rows = await this.database.run<[string, boolean][]>(() => buildListStatement(this.schema, from, before));
      const held = new Set(rows.filter(([, isHeld]) => isHeld).map(([key]) => key));
      yield [...held].map((key) => Buffer.from(key, 'hex').toString('utf8', prefixBytes));
      if (rows.length < PAGE_ROW_COUNT) return;
      from = `${rows[PAGE_ROW_COUNT - 1][0]}00`;
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    if (!OWNER_PATTERN.test(owner)) return false;
    const held = await this.sendRequest({ kind: 'force' }, key, owner);
    this.handleHint(`lost ${owner}`);
    return held;
  }

  async close(): Promise<void> {
    this.listener.close();
    this.sweeper.close();
    await withTimeout(this.queue.waitUntilDrained(), CLOSE_TIMEOUT_MS, 'The last operations did not finish').catch(
      ignoreError,
    );
    await this.database.close();
    this.waiters.close();
  }

  /** The server rejects a batch that arrives more than `storeTimeout` after it was sent. */
  private markOutcomeUnknown(claim: PostgresClaim): void {
    claim.outcomeUnknownUntil = performance.now() + this.context.storeTimeout;
  }

  private createGrant(owner: string, tokenCount: number, takeTokens: TakeTokens): Grant {
    this.waiters.remove(owner);
    this.sweeper.schedule();
    return { status: 'granted', ...takeTokens(tokenCount) };
  }

  /** Acts on a hint that came as a notification or with an answer. docs/postgres.md lists them. */
  private handleHint(hint: string): void {
    const [kind, owner = '', ...rest] = hint.split(' ');
    if (getClientId(owner) !== this.context.clientId) return;
    const numbers = rest.map(Number);
    if (kind === 'wake') this.context.wake(owner);
    else if (kind === 'lost') this.context.recheck(owner);
    else if (kind === 'standby') this.waiters.scheduleWake(owner, numbers[0]);
    else if (kind === 'grant') this.deliverGrant(owner, numbers);
  }

  /** The core starts the body right after its `renew`, so it is notified of the grant only when that can be sent at once. */
  private deliverGrant(owner: string, [token, tokenCount, expiresAt]: number[]): void {
    const confirmationDeadline =
      Math.min(this.queue.toLocalTime(expiresAt), performance.now() + WAITER_TIMEOUT_MS) - MAX_CLOCK_DRIFT_MS;
    this.waiters.remove(owner);
    this.sweeper.schedule();
    this.queue.whenConnected((connected) => {
      this.context.wake(owner, connected ? { status: 'granted', token, tokenCount, confirmationDeadline } : undefined);
    });
  }

  private sendRequest<Kind extends RequestParameters['kind']>(
    parameters: { kind: Kind },
    key = '',
    owner = '',
  ): Promise<Outcomes[Kind]> {
    return new Promise((resolve, reject) => {
      this.queue.add<Kind>({ request: this.request(parameters, key, owner), resolve, reject });
    });
  }

  private request<T extends RequestParameters>(parameters: T, key: string, owner: string): Request & { parameters: T } {
    return { parameters: parameters, key: toBase64(this.context.prefix + key), owner };
  }
}

function createParameters<Kind extends RequestParameters['kind']>(
  kind: Kind,
  request: ClaimRequest,
  minHoldMs: number,
): RequestParameters & { kind: Kind } {
  const { mode, permits, name, ttlMs } = request;
  return { kind, ms: Math.max(ttlMs, minHoldMs), shared: mode === 'shared', permits, name: name && toBase64(name) };
}

/** Users' text travels and is stored as bytes, so that it stays the same in any database encoding. */
function toBase64(text: string): string {
  return Buffer.from(text).toString('base64');
}
