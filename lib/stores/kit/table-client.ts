import { randomBytes } from 'node:crypto';
import { withTimeout } from '../../util/timeout.js';
import type { NewRecord, RecordTable, RecordUpdate, StoredRecord } from './record-table.js';

/** The key of the watermark's record. No lock has an empty key. */
const WATERMARK_KEY = '';

/** The lower bound of all lock keys. */
export const FIRST_KEY = '\0';

/** The maximum number of keys in one request. */
export const MAX_BATCH_KEYS = 96;

/** The timeout of `deleteExpired`. No caller waits for it. */
const SWEEP_TIMEOUT_MS = 30_000;

/** A reservation expires after this time, in case its app crashes. */
export const RESERVATION_TTL_MS = 1_000;

const MAX_EXPIRY = Date.UTC(9999, 0);

/** An app's priority for the next write of a key. The field names are a stored format. */
export interface Reservation {
  readonly key: string;
  readonly by: string;
  readonly until: number;
}

/** The metadata that a read returns with the records. */
export interface Snapshot {
  /** The server's time. */
  readonly now: number;
  /** Every deleted record had expired by this time, and had only tokens from before it. */
  readonly watermark: number;
  /** The unexpired reservations, which are stored in the watermark's record. */
  readonly reservations: Reservation[];
  /** The version of that record, if there is one. */
  readonly version: string | undefined;
  /** The `performance.now()` before the request. */
  readonly sentAt: number;
}

/** Wraps a `RecordTable`: applies a timeout to every call, and reads the watermark with every read. */
export class TableClient {
  /** The snapshot of the most recently sent read that has completed. */
  latestSnapshot?: Snapshot;
  private readonly versionPrefix = `${randomBytes(12).toString('base64url')}.`;
  private versionCount = 0;

  constructor(
    private readonly table: RecordTable,
    private readonly timeoutMs: number,
  ) {}

  createVersion(): string {
    return this.versionPrefix + (this.versionCount++).toString(36);
  }

  async read(keys: readonly string[]): Promise<{ snapshot: Snapshot; records: Map<string, StoredRecord> }> {
    const sentAt = performance.now();
    const { now, records: found } = await this.applyTimeout(this.table.read([WATERMARK_KEY, ...keys]));
    if (!Number.isSafeInteger(now))
      throw new TypeError(`RecordTable.read: "now" must be an integer (ms), received ${now}.`);
    const records = new Map(found.map((record) => [record.key, record]));
    const { value = '0', version } = records.get(WATERMARK_KEY) ?? {};
    const [watermark, ...listed] = [JSON.parse(value) as unknown].flat() as [number, ...Reservation[]];
    // A reservation that expires later than its TTL allows predates a backward clock step.
    const reservations = listed.filter(({ until }) => until > now && until <= now + RESERVATION_TTL_MS);
    const snapshot = { now, sentAt, watermark, reservations, version };
    if (sentAt > (this.latestSnapshot?.sentAt ?? 0)) this.latestSnapshot = snapshot;
    return { snapshot, records };
  }

  /** Replaces the watermark's record. Returns false if its version has changed since the snapshot. */
  async writeWatermark({ version: expected }: Snapshot, time: number, reservations: Reservation[]): Promise<boolean> {
    const value = JSON.stringify(reservations.length > 0 ? [time, ...reservations] : time);
    const record = { key: WATERMARK_KEY, version: this.createVersion(), value, expiresAt: MAX_EXPIRY };
    return (await (expected === undefined ? this.insert([record]) : this.update([{ ...record, expected }]))) === 1;
  }

  insert(records: readonly NewRecord[]): Promise<number> {
    return this.applyTimeout(this.table.insert(records));
  }

  update(records: readonly RecordUpdate[]): Promise<number> {
    return this.applyTimeout(this.table.update(records));
  }

  keys(start: string, limit: number): Promise<readonly string[]> {
    return this.applyTimeout(this.table.keys(start, limit));
  }

  deleteExpired(time: number): Promise<unknown> {
    return this.applyTimeout(this.table.deleteExpired(time), SWEEP_TIMEOUT_MS);
  }

  private applyTimeout<T>(request: Promise<T>, timeoutMs: number = this.timeoutMs): Promise<T> {
    return withTimeout(request, timeoutMs, 'The database did not answer');
  }
}
