import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type {
  AcquireResult,
  Claim,
  ClaimRequest,
  DirectGrant,
  Grant,
  LockStore,
  StoreConnection,
} from '../../core/contract/store.js';

/** A claim's request, and the arguments of its next operation. A modified copy refers to the same claim. */
export interface TestClaim extends ClaimRequest {
  readonly minHoldMs: number;
  readonly tokenCount: number;
}

/** Calls a store connection directly, without the retries and renewals of the core. */
export class DirectClient {
  readonly clientId = `contract:${process.pid}:${randomBytes(6).toString('hex')}`;
  readonly connection: StoreConnection;
  /** The arguments of `context.wake`, in order. `undefined` stands for all owners. */
  readonly wokenOwners: (string | undefined)[] = [];
  /** The arguments of `context.recheck`, in order. */
  readonly recheckedOwners: (string | undefined)[] = [];
  /** The last direct grant of each owner. */
  readonly directGrants = new Map<string, DirectGrant>();
  readonly warnings: string[] = [];
  private readonly openClaims = new Map<string, Claim>();
  private ownerCount = 0;
  private closing?: Promise<void>;

  /** @param defaults Apply to each of its claims. */
  constructor(
    store: LockStore,
    prefix: string,
    private readonly storeTimeoutMs: number,
    private readonly defaults: Partial<TestClaim> = {},
  ) {
    this.connection = store.connect({
      prefix,
      storeTimeout: storeTimeoutMs,
      clientId: this.clientId,
      wake: (owner, grant) => {
        this.wokenOwners.push(owner);
        if (owner !== undefined && grant) this.directGrants.set(owner, grant);
      },
      recheck: (owner) => void this.recheckedOwners.push(owner),
      warn: (message) => void this.warnings.push(message),
    });
  }

  /** Describes a claim of a new owner, by default on a random key. */
  createClaim(key: string = randomBytes(12).toString('hex'), overrides?: Partial<TestClaim>): TestClaim {
    const owner = `${this.clientId}/${this.ownerCount++}`;
    const request = { key, owner, mode: 'exclusive', permits: 1, ttlMs: 4 * this.storeTimeoutMs } as const;
    return { ...request, joinsQueue: false, minHoldMs: 0, tokenCount: 1, ...this.defaults, ...overrides };
  }

  /** Returns the store's object for `claim`, which is created on first use. */
  openClaim(claim: TestClaim): Claim {
    const { minHoldMs, tokenCount, ...request } = claim;
    return this.openClaims.getOrInsertComputed(getClaimId(claim), () => this.connection.createClaim(request));
  }

  /** Disposes of the store's object for `claim`. */
  disposeClaim(claim: TestClaim): void {
    this.openClaims.get(getClaimId(claim))?.[Symbol.dispose]();
    this.openClaims.delete(getClaimId(claim));
  }

  /** Sends one request, so the result may be `retry-later`. */
  readonly acquireOnce = (claim: TestClaim): Promise<AcquireResult> =>
    toPromise(this.openClaim(claim).acquire(claim.minHoldMs, claim.tokenCount));

  readonly acquire = (claim: TestClaim): Promise<AcquireResult> =>
    this.retryUntilDecided(() => this.acquireOnce(claim));

  readonly renew = (claim: TestClaim): Promise<boolean> => toPromise(this.openClaim(claim).renew(claim.minHoldMs));

  /** Releases `claim`, and like the core disposes of it after a response. */
  readonly release = async (claim: TestClaim): Promise<boolean> => {
    const wasHeld = await toPromise(this.openClaim(claim).release(claim.minHoldMs));
    this.disposeClaim(claim);
    return wasHeld;
  };

  reassign(previousOwner: string, claim: TestClaim): Promise<AcquireResult> {
    const storeClaim = this.openClaim(claim);
    assert('reassign' in storeClaim, 'The store has no "reassign" method.');
    return this.retryUntilDecided(() => toPromise(storeClaim.reassign!(previousOwner, claim.minHoldMs)));
  }

  /** Acquires `claim`, and fails unless it is granted. */
  async expectGrant(claim: TestClaim): Promise<Grant> {
    const result = await this.acquire(claim);
    assert(result.status === 'granted', `Expected a grant, received "${result.status}".`);
    return result;
  }

  /** Acquires a key that must be free, and returns the claim with its grant. */
  async holdKey(key?: string, overrides?: Partial<TestClaim>): Promise<TestClaim & Omit<Grant, 'ttlMs'>> {
    const claim = this.createClaim(key, overrides);
    return { ...claim, ...(await this.expectGrant(claim)), ttlMs: claim.ttlMs };
  }

  /** Joins the queue of a key that must be busy. */
  async joinQueue(key: string, overrides?: Partial<TestClaim>): Promise<TestClaim> {
    const claim = this.createClaim(key, { joinsQueue: true, ...overrides });
    assert.equal((await this.acquire(claim)).status, 'busy');
    return claim;
  }

  /** Makes one attempt, and releases it. */
  async probeKey(key: string, overrides?: Partial<TestClaim>): Promise<AcquireResult['status']> {
    const claim = this.createClaim(key, overrides);
    const { status } = await this.acquire(claim);
    await this.release(claim);
    return status;
  }

  async tryAcquire(claim: TestClaim): Promise<boolean> {
    return (await this.acquire(claim)).status === 'granted';
  }

  async getOwners(key: string): Promise<string[]> {
    return (await this.connection.inspect(key)).holders.map(({ owner }) => owner);
  }

  listPages(prefix: string = ''): Promise<string[][]> {
    return Array.fromAsync(this.connection.list(prefix));
  }

  async listKeys(prefix?: string): Promise<string[]> {
    return (await this.listPages(prefix)).flat();
  }

  /** Closes the connection, and leaves its leases and queue entries to expire. */
  crash(): Promise<void> {
    return (this.closing ??= this.connection.close(true));
  }

  dispose(): Promise<void> {
    return (this.closing ??= this.connection.close(false));
  }

  private async retryUntilDecided(sendRequest: () => Promise<AcquireResult>): Promise<AcquireResult> {
    for (;;) {
      const result = await sendRequest();
      if (result.status !== 'retry-later' || this.closing) return result;
      await sleep(result.retryAfterMs);
    }
  }
}

function getClaimId({ owner, key }: ClaimRequest): string {
  return `${owner} ${key}`;
}

/** Calls `then` synchronously, as the core does. */
function toPromise<T>(response: PromiseLike<T>): Promise<T> {
  return new Promise((resolve, reject) => void response.then(resolve, reject));
}
