import {
  type AcquireResult,
  type ClaimRequest,
  type Grant,
  type LockState,
  WAITER_TIMEOUT_MS,
} from '../../core/contract/store.js';
import { canAdmit, type ClaimMode } from './admission.js';

/** A holder or a waiter of a key. The field names are part of the kit's stored format. */
export interface KeyEntry extends ClaimMode {
  readonly owner: string;
  readonly name?: string;
  /** When it was granted the key, or joined the queue. */
  readonly since: number;
  /** When its lease or its queue position expires. */
  until: number;
}

/** The state of one key, as plain data. The field names are part of the kit's stored format. */
export interface KeyData {
  holders: KeyEntry[];
  waiters: KeyEntry[];
  /** The highest token issued. */
  token: number;
}

/** The parameters of a grant. */
export interface GrantParameters {
  readonly minHoldMs: number;
  readonly tokenCount: number;
  /** A lower bound for the first token. */
  readonly minToken: number;
}

/** Returns the data of a key that has never been requested. */
export function createKeyData(): KeyData {
  return { holders: [], waiters: [], token: 0 };
}

/**
 * The specification of the store contract: its rules, applied to one key at one instant. The constructor removes the
 * expired entries, and the methods modify `data` in place. Each corresponds to the `Claim` method of the same name.
 */
export class KeyState {
  /** @param waiterTtlMs How long a waiter keeps its queue position without a request. */
  constructor(
    private readonly data: KeyData,
    private readonly now: number,
    private readonly waiterTtlMs: number = WAITER_TIMEOUT_MS,
  ) {
    data.holders = data.holders.filter(({ until }) => until > now);
    data.waiters = data.waiters.filter(({ until }) => until > now);
  }

  /** True if the key has a holder. */
  get isHeld(): boolean {
    return this.data.holders.length > 0;
  }

  /** True if the key has neither holders nor waiters. */
  get isIdle(): boolean {
    return !this.isHeld && this.data.waiters.length === 0;
  }

  /** Returns the entry of `owner` if it holds the key. */
  findHolder(owner: string): KeyEntry | undefined {
    return this.data.holders.find((entry) => entry.owner === owner);
  }

  /** Grants the key if `request` can be admitted. Otherwise it queues a request that has `joinsQueue`. */
  acquire(request: ClaimRequest, parameters: GrantParameters): AcquireResult {
    const { holders, waiters } = this.data;
    const holder = this.findHolder(request.owner);
    if (holder) return this.grant(holder, request, parameters);

    // The key is a semaphore if its first holder, or without one its first waiter, has more than one permit.
    const { permits } = holders[0] ?? waiters[0] ?? request;
    if (permits > 1 !== request.permits > 1) return { status: 'permit-mismatch', permits };

    const index = waiters.findIndex(({ owner }) => owner === request.owner);
    if (canAdmit(request, holders.concat(index < 0 ? waiters : waiters.slice(0, index)))) {
      if (index >= 0) waiters.splice(index, 1);
      return this.grant(this.addEntry(holders, request), request, parameters);
    }

    const waiter = waiters[index] ?? (request.joinsQueue ? this.addEntry(waiters, request) : undefined);
    if (waiter && waiter.until < this.now + WAITER_TIMEOUT_MS) waiter.until = this.now + this.waiterTtlMs;
    const retryAfterMs = holders.reduce((minimum, { until }) => Math.min(minimum, until - this.now), Infinity);
    return { status: 'busy', retryAfterMs };
  }

  /** Replaces the holder `previousOwner` with `request`. */
  reassign(previousOwner: string, request: ClaimRequest, parameters: GrantParameters): AcquireResult {
    const holder = this.findHolder(request.owner);
    if (holder) return this.grant(holder, request, parameters);
    if (!this.findHolder(previousOwner)) return { status: 'busy' };
    this.release(previousOwner, 0);
    return this.grant(this.addEntry(this.data.holders, request), request, parameters);
  }

  /** Extends the lease of `request`. Returns false if it has none. */
  renew({ owner, ttlMs }: ClaimRequest, minHoldMs: number): boolean {
    const holder = this.findHolder(owner);
    if (holder) holder.until = this.now + Math.max(ttlMs, minHoldMs);
    return holder !== undefined;
  }

  /** Removes `owner` from the queue, and ends its lease after `minHoldMs`. Returns false if it has no lease. */
  release(owner: string, minHoldMs: number): boolean {
    const { data } = this;
    const holder = this.findHolder(owner);
    if (holder && minHoldMs > 0) holder.until = this.now + minHoldMs;
    else if (holder) data.holders = data.holders.filter((entry) => entry !== holder);
    else data.waiters = data.waiters.filter((entry) => entry.owner !== owner);
    return holder !== undefined;
  }

  /** Returns the owners of the waiters that can be admitted, and gives each at most `WAITER_TIMEOUT_MS` to acquire. */
  selectWaitersToWake(): string[] {
    const entriesAhead = [...this.data.holders];
    const owners: string[] = [];
    for (const waiter of this.data.waiters) {
      if (canAdmit(waiter, entriesAhead)) {
        waiter.until = Math.min(waiter.until, this.now + WAITER_TIMEOUT_MS);
        owners.push(waiter.owner);
      }
      entriesAhead.push(waiter);
    }
    return owners;
  }

  /** Returns the holders and the number of waiters. */
  inspect(): LockState {
    const holders = this.data.holders.map(({ owner, name, since, until }) => {
      const now = Math.max(this.now, since);
      const durations = { expiresIn: Math.floor(until - now), heldFor: Math.floor(now - since) };
      return { owner, ...(name !== undefined && { name }), ...durations };
    });
    return { holders, waiting: this.data.waiters.length };
  }

  private addEntry(entries: KeyEntry[], { owner, name, mode, permits }: ClaimRequest): KeyEntry {
    const entry = { owner, name, mode, permits, since: this.now, until: this.now };
    entries.push(entry);
    return entry;
  }

  private grant(
    holder: KeyEntry,
    { ttlMs }: ClaimRequest,
    { minHoldMs, tokenCount, minToken }: GrantParameters,
  ): Grant {
    const token = Math.max(this.data.token + 1, minToken);
    holder.until = this.now + Math.max(ttlMs, minHoldMs);
    this.data.token = token + tokenCount - 1;
    return { status: 'granted', token, tokenCount };
  }
}
