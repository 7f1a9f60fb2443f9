import { type KeyData, createKeyData } from './key-state.js';
import type { StoredRecord } from './record-table.js';

/** A token is the server time in µs, or the previous token plus one if that is greater. */
export const TOKENS_PER_MS = 1_000;

/** How long a queued waiter keeps its position without a write. It is long to keep writes rare. */
export const QUEUE_ENTRY_TTL_MS = 3_000;

/** The `value` of a key's record, a stored format. Times are on the server's clock, in ms since 1970. */
export interface KeyRecord extends KeyData {
  /** The record must not be deleted before this time, even if the key is idle. */
  keepUntil?: number;
  /** The owners that `forceRelease` removed. Cleared at `keepUntil`. */
  evicted?: string[];
}

export function parseRecord(stored: StoredRecord | undefined): KeyRecord {
  return stored ? (JSON.parse(stored.value) as KeyRecord) : createKeyData();
}

export function extendRetention(record: KeyRecord, time: number): void {
  record.keepUntil = Math.max(record.keepUntil ?? 0, time);
}

/**
 * Returns the time after which the record can be deleted: its entries have expired, and the watermark covers its
 * token.
 */
export function computeExpiry({ holders, waiters, token, keepUntil = 0 }: KeyRecord): number {
  const minExpiry = Math.max(keepUntil, Math.ceil(token / TOKENS_PER_MS));
  return holders.concat(waiters).reduce((latest, { until }) => Math.max(latest, until), minExpiry);
}
