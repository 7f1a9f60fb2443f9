import { LockUsageError } from '../../errors.js';
import { computeBackoffMs } from '../../util/backoff.js';
import { CallbackTask } from '../../util/timer-queue.js';
import type { ResolvedOptions } from '../contract/options.js';
import type { AcquireResult, Claim, ClaimRequest, StoreConnection } from '../contract/store.js';
import type { Priority } from './in-flight-limiter.js';
import type { ResultHandler, StoreCall, StoreClient, StoreError } from './store-client.js';

const INITIAL_RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 1_000;

/** Receives the outcome of the first attempt of a release. `wasHeld` is false only if the lease was certainly gone. */
export type ReleaseCallback = (wasHeld: boolean, error?: StoreError) => void;

/** Sends the operations of one claim, and ends the claim exactly once, also if an outcome is unknown. */
export class ClaimClient implements ClaimRequest {
  readonly name: string;
  readonly mode: ClaimRequest['mode'];
  readonly permits: number;
  readonly ttlMs: number;
  // The store receives this object as its request, so all other fields are private.
  readonly #client: StoreClient;
  /** The store's object. It is created by the first operation, because connecting may fail. */
  #claim?: Claim;

  constructor(
    client: StoreClient,
    readonly key: string,
    readonly owner: string,
    options: Pick<ResolvedOptions, 'name' | 'mode' | 'permits' | 'ttl'>,
    readonly joinsQueue: boolean,
  ) {
    this.#client = client;
    this.name = options.name;
    this.mode = options.mode;
    this.permits = options.permits;
    this.ttlMs = options.ttl;
  }

  get client(): StoreClient {
    return this.#client;
  }

  /** The time until which an abandoned request can still take effect, or 0. */
  get outcomeUnknownUntil(): number {
    return this.#claim?.outcomeUnknownUntil ?? 0;
  }

  /** Returns the store's object for this claim. */
  open(connection: StoreConnection): Claim {
    return (this.#claim ??= connection.createClaim(this));
  }

  acquire(
    minHoldMs: number,
    tokenCount: number,
    priority: Priority,
    now: number,
    handler: ResultHandler<AcquireResult>,
  ): StoreCall<AcquireResult> {
    return this.client.submit((store) => this.open(store).acquire(minHoldMs, tokenCount), priority, now, handler);
  }

  renew(minHoldMs: number, now: number, handler: ResultHandler<boolean>): void {
    this.client.submit((store) => this.open(store).renew(minHoldMs), 'holder', now, handler);
  }

  /** @throws {LockUsageError} If the store does not support `reassign`. */
  assertReassignable(callSite: string): void {
    if ('reassign' in this.open(this.client.connect())) return;
    this.dispose();
    throw new LockUsageError(`${callSite}: this store cannot hand a lock over, since it has no "reassign" method.`);
  }

  reassign(previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    return this.client.request((store) => this.open(store).reassign!(previousOwner, minHoldMs));
  }

  /**
   * Releases the claim, retries for as long as its lease could last, and then disposes of it.
   *
   * @param minHoldEndTime The time until which the key stays held, or 0.
   * @param isHeld True if the claim holds its key. The release then has priority, and shutdown waits for its retries.
   */
  release(minHoldEndTime: number, isHeld: boolean, now: number, callback?: ReleaseCallback): void {
    new Release(this, minHoldEndTime, isHeld, now + this.ttlMs, callback).start(now);
  }

  /** Ends a claim that was not granted. `mayExist` is true if the store may have a lease or a queue entry for it. */
  withdraw(mayExist: boolean): void {
    if (mayExist || this.outcomeUnknownUntil > 0) this.release(0, false, performance.now());
    else this.dispose();
  }

  /** Frees the store's client-side state, without releasing. */
  dispose(): void {
    this.#claim?.[Symbol.dispose]();
    this.#claim = undefined;
  }
}

/** Returns the remaining `minHold`, in whole milliseconds. */
export function computeMinHoldMs(minHoldEndTime: number, now: number): number {
  return Math.max(0, Math.ceil(minHoldEndTime - now));
}

/** The attempts to release one claim. */
class Release implements ResultHandler<boolean> {
  private failureCount = 0;
  private attemptTime = 0;
  private previousOutcomeUnknownUntil = 0;

  constructor(
    private readonly claim: ClaimClient,
    private readonly minHoldEndTime: number,
    private readonly isHeld: boolean,
    private readonly retryDeadline: number,
    private callback?: ReleaseCallback,
  ) {}

  start(now: number): void {
    if (this.isHeld) this.claim.client.pending.increment();
    this.sendAttempt(now);
  }

  onResult(wasHeld: boolean): void {
    const { claim, minHoldEndTime } = this;
    const { outcomeUnknownUntil } = claim;
    // If this release was resent, its first copy may have ended the lease.
    this.callback?.(wasHeld || outcomeUnknownUntil !== this.previousOutcomeUnknownUntil);
    // An abandoned request may arrive after this release, and take the key for no caller.
    if (outcomeUnknownUntil <= this.attemptTime) claim.dispose();
    else this.schedule(outcomeUnknownUntil + 1, () => claim.release(minHoldEndTime, false, performance.now()));
    this.finish();
  }

  onError(error: StoreError): void {
    this.callback?.(true, error);
    this.callback = undefined;
    const delayMs = computeBackoffMs(this.failureCount++, INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    const retryTime = performance.now() + delayMs;
    if (retryTime <= this.retryDeadline && !this.claim.client.isClosed) {
      return this.schedule(retryTime, () => this.sendAttempt(performance.now()));
    }
    this.claim.dispose();
    this.finish();
  }

  private sendAttempt(now: number): void {
    const { claim } = this;
    const minHoldMs = computeMinHoldMs(this.minHoldEndTime, now);
    this.attemptTime = now;
    this.previousOutcomeUnknownUntil = claim.outcomeUnknownUntil;
    claim.client.submit((store) => claim.open(store).release(minHoldMs), this.isHeld ? 'holder' : 'request', now, this);
  }

  private schedule(time: number, callback: () => void): void {
    const { isClosed, runtime } = this.claim.client;
    if (!isClosed) runtime.timers.schedule(new CallbackTask(callback), time);
  }

  private finish(): void {
    if (this.isHeld) this.claim.client.pending.decrement();
  }
}
