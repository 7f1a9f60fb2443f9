/**
 * The contract between the core and a lock store.
 *
 * A store implements only what its server must do atomically. Timeouts, retries, polling, renewal, re-entry, multi-key
 * calls and the order of callers within a process belong to the core.
 */
export interface LockStore {
  /**
   * Opens one app's connection. It returns synchronously and does not throw if the server is down: operations fail
   * until the server is back. Several apps may connect to one store.
   */
  connect(context: StoreContext): StoreConnection;
}

/** The settings and callbacks that the core passes to a connection. */
export interface StoreContext {
  /** Precedes every key in the store. Keys in this contract never include it. */
  readonly prefix: string;
  /** The timeout of one operation, in ms. After it, discard unsent requests and treat a silent socket as dead. */
  readonly storeTimeout: number;
  /** Identifies this connection among all processes. Its owners are `<clientId>/<serial>`, and match `[\w.:/-]+`. */
  readonly clientId: string;
  /**
   * Hints that the key may be available to the waiting `owner`, or to every waiter if `owner` is undefined. The core
   * then calls `acquire` again, unless it can use `grant`. A lost hint adds latency and never affects safety.
   */
  wake(owner?: string, grant?: DirectGrant): void;
  /** Hints that `owner`, or every holder if it is undefined, may have lost its lease. The core renews immediately. */
  recheck(owner?: string): void;
  /** Logs a warning about the server's configuration, once for each distinct `message`. */
  warn(message: string): void;
}

/** One app's connection to a store. */
export interface StoreConnection {
  /** The number of concurrent claim operations that complete well within `storeTimeout`. Default 1,024. */
  readonly maxInFlight?: number;
  /** True if the requests of one tick are never interleaved with another app's, so two calls cannot each win some keys. */
  readonly isBatchAtomic?: boolean;
  /** Creates the client-side state of a claim. It sends no request. */
  createClaim(request: ClaimRequest): Claim;
  /** Reads the live holders and waiters of `key`. */
  inspect(key: string): Promise<LockState>;
  /** Yields the held keys that start with `prefix`, in short pages. A page may be empty or repeat a key. */
  list(prefix: string): AsyncIterable<string[]>;
  /**
   * Ends the lease of an `owner` that `inspect` returned, and wakes the next waiter.
   *
   * @returns True if `owner` held `key`.
   */
  forceRelease(key: string, owner: string): Promise<boolean>;
  /**
   * Frees all resources promptly, even if the server is down. Remaining leases must expire by themselves.
   *
   * @param hasAbandonedLeases True if work may still be running under some of those leases.
   */
  close(hasAbandonedLeases: boolean): Promise<void>;
}

/** `'exclusive'` is a plain or write lock. `'shared'` is the read side of a read/write lock. */
export type LockMode = 'exclusive' | 'shared';

/** The immutable parameters of a claim. */
export interface ClaimRequest {
  /** A well-formed, non-empty string of at most 1,024 bytes. */
  readonly key: string;
  /**
   * Unique to this claim among those of `key`. The owner of a transferred lock belongs to no connection: all keys of
   * the lock share it, and its leases must outlast the process.
   */
  readonly owner: string;
  /** The call's `name` option, for `inspect`. Any well-formed string. */
  readonly name?: string;
  readonly mode: LockMode;
  /** An exclusive claim is granted while the key has fewer holders than this. Always 1 for a shared claim. */
  readonly permits: number;
  /** The lease time. */
  readonly ttlMs: number;
  /** True if the claim joins the key's queue when the key is unavailable. */
  readonly joinsQueue: boolean;
}

/**
 * One owner's claim on one key, from its first request until the core disposes of it.
 *
 * Every operation is idempotent, and may be called while an earlier one is pending. Operations on one key take effect
 * in call order, as far as the network allows. A rejection with `LockUsageError` reaches the caller unchanged; any other
 * becomes the cause of a `LockStoreError`.
 *
 * `minHoldMs` is the time from now for which the key must stay held even if the owner exits. It is usually 0.
 */
export interface Claim {
  /**
   * Set this when a request is abandoned without a response, for example on a broken connection, whether it is then
   * resent or rejected. The value is the `performance.now()` until which that request can still take effect. The core
   * repeats the release after that time, and does not trust a `false` from a release during which the value changed.
   */
  readonly outcomeUnknownUntil?: number;
  /**
   * Grants the key for `max(ttlMs, minHoldMs)` if the claim is compatible with the holders and with every live waiter
   * ahead of it. Shared claims are compatible with each other, and an exclusive claim with fewer than its own `permits`
   * others. An owner that already holds the key gets a new grant. Otherwise a claim with `joinsQueue` takes or keeps its
   * position in the queue.
   *
   * @param tokenCount The number of consecutive fencing tokens that the core could use. A store may grant fewer.
   */
  acquire(minHoldMs: number, tokenCount: number): PromiseLike<AcquireResult>;
  /**
   * Extends the lease to `max(ttlMs, minHoldMs)` from now. The core renews only leases that cannot have expired, so a
   * store may restore one that its server lost, provided that no other owner can have held the key since.
   *
   * @returns False if the owner no longer holds the key.
   */
  renew(minHoldMs: number): PromiseLike<boolean>;
  /**
   * Removes the owner from the queue, ends its lease after `minHoldMs`, and wakes the next waiter.
   *
   * @returns False if the owner held no lease.
   */
  release(minHoldMs: number): PromiseLike<boolean>;
  /**
   * Atomically replaces the holder `previousOwner` with this claim, for `max(ttlMs, minHoldMs)` and with one new token.
   * If this claim already holds the key it gets a new grant, and if neither does the result is `busy`. A store without
   * this method does not support `transfer` and `resume`.
   */
  reassign?(previousOwner: string, minHoldMs: number): PromiseLike<AcquireResult>;
  /**
   * Frees the client-side state. It does not release the lease, and pending operations must still settle. The core
   * calls nothing more on this object, but may create another claim for the same owner only to release it.
   */
  [Symbol.dispose](): void;
}

/** The claim holds the key. */
export interface Grant {
  readonly status: 'granted';
  /** A safe integer greater than every token previously issued for this key. */
  readonly token: number;
  /** The number of consecutive tokens, starting at `token`, that belong to this grant. At least 1. */
  readonly tokenCount: number;
  /** The actual lease time, if the store cannot honour the requested `ttlMs`. May be `Infinity`. */
  readonly ttlMs?: number;
}

/**
 * A grant that is pushed to a waiter. The waiter may have crashed, so the store keeps it for only about a second. The
 * core confirms it with `renew`, and starts no work before the next `setImmediate`.
 */
export interface DirectGrant extends Grant {
  /** The `performance.now()` until which the unconfirmed grant is valid. If it is absent, the core calls `acquire`. */
  readonly confirmationDeadline?: number;
}

/** Other owners hold the key, or are ahead in its queue. */
export interface BusyResult {
  readonly status: 'busy';
  /** The delay after which another attempt may succeed, if that is known. */
  readonly retryAfterMs?: number;
  /** How long the waiter keeps its queue position without a request, if the store will wake it. Default 250. */
  readonly heartbeatMs?: number;
}

/**
 * The store is up or starting but cannot decide yet, for example while holders restore lost leases. Callers wait for up
 * to 5 s even if their `wait` is shorter, and are never told that the key is busy.
 */
export interface RetryLaterResult {
  readonly status: 'retry-later';
  readonly retryAfterMs: number;
  /** The cause, for the error of a caller that times out. */
  readonly reason: string;
}

/** The key is in use as a semaphore and the claim is not a semaphore's, or the reverse. The claim was not queued. */
export interface PermitMismatchResult {
  readonly status: 'permit-mismatch';
  /** The `permits` with which the key is in use. */
  readonly permits: number;
}

/** The result of `Claim.acquire` and `Claim.reassign`. */
export type AcquireResult = Grant | BusyResult | RetryLaterResult | PermitMismatchResult;

/** One holder of a key. `name` and `heldFor` are absent for a lock of another library, or of release 0.1. */
export interface LockHolder {
  /** Contains the holder's host name and pid. */
  owner: string;
  /** The remaining lease time, in ms. */
  expiresIn: number;
  /** The `name` of the call that acquired the key. */
  name?: string;
  /** The time since the grant, in ms. */
  heldFor?: number;
}

/** The holders of a key, and the number of its waiters. */
export interface LockState {
  holders: LockHolder[];
  waiting: number;
}

/** The default interval at which a waiter repeats `acquire` to keep its queue position. */
export const WAITER_HEARTBEAT_MS = 250;

/** A waiter that has sent no request for this long is skipped. */
export const WAITER_TIMEOUT_MS = 1_000;

/** Returns the `clientId` of the connection that `owner` belongs to, which receives its hints. */
export function getClientId(owner: string): string {
  return owner.slice(0, owner.lastIndexOf('/'));
}
