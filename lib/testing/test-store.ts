import {
  type AcquireResult,
  type Claim,
  type ClaimRequest,
  getClientId,
  type LockStore,
  type StoreConnection,
  type StoreContext,
} from '../core/contract/store.js';
import { MemoryLockStore } from '../stores/memory/memory.store.js';
import { runDeferred } from '../stores/memory/responses.js';

const BLOCKED_RESULT: AcquireResult = { status: 'busy', heartbeatMs: Infinity };

/** A memory store that can simulate an outage or a busy key. Its leases never expire, so a held lock sets no timer. */
export class TestStore implements LockStore {
  isDown = false;
  private readonly memoryStore = new MemoryLockStore();
  private readonly contexts: StoreContext[] = [];
  private readonly blockedKeys = new Set<string>();

  isBlocked(key: string): boolean {
    return this.blockedKeys.has(key);
  }

  block(key: string): void {
    this.blockedKeys.add(key);
  }

  unblock(key: string): void {
    this.blockedKeys.delete(key);
    for (const context of this.contexts) context.wake();
  }

  connect(context: StoreContext): StoreConnection {
    const connection = this.memoryStore.connect(context);
    this.contexts.push(context);
    return {
      isBatchAtomic: true,
      createClaim: (request) => {
        // A ticket's lease expires as usual.
        const ttlMs = getClientId(request.owner) === context.clientId ? Infinity : request.ttlMs;
        return this.wrapClaim(connection.createClaim({ ...request, ttlMs }), request);
      },
      inspect: (key) => this.assertUp(connection).inspect(key),
      list: (prefix) => this.assertUp(connection).list(prefix),
      forceRelease: (key, owner) => this.assertUp(connection).forceRelease(key, owner),
      close: (hasAbandonedLeases) => connection.close(hasAbandonedLeases),
    };
  }

  /** `renew` and `release` also work in an outage: a failed release would leave a timer, and a key that stays held. */
  private wrapClaim(claim: Claim, { key }: ClaimRequest): Claim {
    return {
      ...claim,
      acquire: (minHoldMs) => {
        this.assertUp(claim);
        // With one token there is no local handoff, so every call reaches this store.
        return this.isBlocked(key) ? runDeferred(() => BLOCKED_RESULT) : disableRenewal(claim.acquire(minHoldMs, 1));
      },
      reassign: (previousOwner, minHoldMs) => disableRenewal(this.assertUp(claim).reassign!(previousOwner, minHoldMs)),
    };
  }

  private assertUp<T>(target: T): T {
    if (this.isDown) throw new Error('The test has taken it down');
    return target;
  }
}

/** Returns a grant an infinite lease time. It chains no native promise, which would delay the result under fake timers. */
function disableRenewal(response: PromiseLike<AcquireResult>): PromiseLike<AcquireResult> {
  return {
    then: (onResult, onError) =>
      response.then(
        (result) => onResult!(result.status === 'granted' ? { ...result, ttlMs: Infinity } : result),
        onError,
      ),
  };
}
