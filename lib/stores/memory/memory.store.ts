import {
  type AcquireResult,
  type Claim,
  type ClaimRequest,
  getClientId,
  type LockStore,
  type StoreConnection,
  type StoreContext,
} from '../../core/contract/store.js';
import { createKeyData, type KeyData, KeyState } from '../kit/key-state.js';
import { runDeferred, runImmediately } from './responses.js';

/**
 * Keeps locks in this process, by the same rules as the other stores, for tests and experiments. It excludes nothing
 * across processes. Several apps may share one instance. It works under fake timers.
 */
export class MemoryLockStore implements LockStore {
  private readonly dataByKey = new Map<string, KeyData>();
  private readonly contextsByClientId = new Map<string, StoreContext>();
  private sweepCursor = this.dataByKey.keys();
  private lastToken = 0;

  /** Opens one app's connection. `LockModule` calls this. */
  connect(context: StoreContext): StoreConnection {
    const { prefix, clientId } = context;
    this.contextsByClientId.set(clientId, context);
    return {
      isBatchAtomic: true,
      createClaim: (request) => this.createClaim(prefix + request.key, request),
      inspect: (key) => Promise.resolve().then(() => this.getState(prefix + key).inspect()),
      list: (keyPrefix) => this.list(prefix, keyPrefix),
      forceRelease: (key, owner) => Promise.resolve().then(() => this.forceRelease(prefix + key, owner)),
      close: () => Promise.resolve(void this.contextsByClientId.delete(clientId)),
    };
  }

  private createClaim(key: string, request: ClaimRequest): Claim {
    return {
      acquire: (minHoldMs, tokenCount) => runDeferred(() => this.acquire(key, request, minHoldMs, tokenCount)),
      reassign: (previousOwner, minHoldMs) =>
        runDeferred(() => this.acquire(key, request, minHoldMs, 1, previousOwner)),
      renew: (minHoldMs) => runImmediately(() => this.getState(key).renew(request, minHoldMs)),
      release: (minHoldMs) => runDeferred(() => this.release(key, request.owner, minHoldMs)),
      [Symbol.dispose]: () => {},
    };
  }

  private getState(key: string): KeyState {
    return new KeyState(this.dataByKey.get(key) ?? createKeyData(), performance.now());
  }

  /** Acquires the key, from `previousOwner` if that is defined. */
  private acquire(
    key: string,
    request: ClaimRequest,
    minHoldMs: number,
    tokenCount: number,
    previousOwner?: string,
  ): AcquireResult {
    this.sweepExpiredKeys();
    const state = new KeyState(this.dataByKey.getOrInsertComputed(key, createKeyData), performance.now());
    const parameters = { minHoldMs, tokenCount, minToken: Math.max(this.lastToken + 1, Date.now() * 1_000) };
    const result =
      previousOwner === undefined
        ? state.acquire(request, parameters)
        : state.reassign(previousOwner, request, parameters);
    if (result.status === 'granted') this.lastToken = result.token + result.tokenCount - 1;
    return result;
  }

  private release(key: string, owner: string, minHoldMs: number): boolean {
    const state = this.getState(key);
    const wasHeld = state.release(owner, minHoldMs);
    if (state.isIdle) this.dataByKey.delete(key);
    for (const waiter of state.selectWaitersToWake()) this.contextsByClientId.get(getClientId(waiter))?.wake(waiter);
    return wasHeld;
  }

  private forceRelease(key: string, owner: string): boolean {
    if (!this.getState(key).findHolder(owner)) return false;
    this.contextsByClientId.get(getClientId(owner))?.recheck(owner);
    return this.release(key, owner, 0);
  }

  private async *list(storePrefix: string, keyPrefix: string): AsyncGenerator<string[]> {
    await Promise.resolve();
    const keys = [...this.dataByKey.keys()].filter((key) => key.startsWith(storePrefix + keyPrefix));
    yield keys.filter((key) => this.getState(key).isHeld).map((key) => key.slice(storePrefix.length));
  }

  /** Checks two keys for each one that may be added, so that keys which expired without a release cannot accumulate. */
  private sweepExpiredKeys(): void {
    for (let count = 0; count < 2; count++) {
      const { done, value: key } = this.sweepCursor.next();
      if (done) return void (this.sweepCursor = this.dataByKey.keys());
      if (this.getState(key).isIdle) this.dataByKey.delete(key);
    }
  }
}
