import type { NewRecord } from './record-table.js';

/** The cache has two generations of this many keys. */
const GENERATION_SIZE = 4_096;

/** A cache of one connection's successful and failed writes. */
export class WriteHistory {
  private recent = new Map<string, NewRecord>();
  private older = new Map<string, NewRecord>();
  /** For each key, the latest expiry of the writes that failed since its last success. They may yet arrive. */
  private readonly failed = new Map<string, number>();
  private pruneThreshold = GENERATION_SIZE;

  /** Returns the last record written to `key`, if it is cached. */
  getLastWrite(key: string): NewRecord | undefined {
    return this.recent.get(key) ?? this.older.get(key);
  }

  /** Returns the time until which a delayed failed write could hold `key`. Later records must be kept until then. */
  getFailedWriteExpiry(key: string): number | undefined {
    return this.failed.get(key);
  }

  recordSuccess(record: NewRecord): void {
    this.failed.delete(record.key);
    if (this.recent.size >= GENERATION_SIZE) {
      this.older = this.recent;
      this.recent = new Map();
    }
    this.recent.set(record.key, record);
  }

  recordFailure({ key, expiresAt }: NewRecord, now: number): void {
    this.failed.set(key, Math.max(expiresAt, this.failed.get(key) ?? 0));
    if (this.failed.size < this.pruneThreshold) return;
    for (const [other, until] of this.failed) if (until < now) this.failed.delete(other);
    this.pruneThreshold = 2 * this.failed.size + GENERATION_SIZE;
  }
}
