import { setTimeout as sleep } from 'node:timers/promises';
import { TimeoutError } from '../../util/timeout.js';
import { type KeyRecord, parseRecord } from './key-record.js';
import { createKeyData } from './key-state.js';
import type { KeyUpdate } from './key-update.js';
import type { NewRecord, RecordUpdate, StoredRecord } from './record-table.js';
import type { Reservations } from './reservations.js';
import { SWEEP_INTERVAL_MS, type Sweeper } from './sweeper.js';
import type { Snapshot, TableClient } from './table-client.js';
import { WriteHistory } from './write-history.js';

/**
 * The maximum age of a snapshot from which the server time is estimated, so that a write needs no read. It also bounds
 * how long a reservation can go undetected.
 */
const MAX_SNAPSHOT_AGE_MS = 250;

/** An update reserves its key after this many attempts and this much time without success. */
const STARVATION_THRESHOLD = { rounds: 3, durationMs: 200 };

/** The interval between reads of a key that another app has reserved. */
const RESERVED_POLL_INTERVAL_MS = 5;

/**
 * An insert's tokens are valid only if it is confirmed within this time of its snapshot. After that, another process
 * may have used the key, and that record may have been deleted.
 */
const MAX_INSERT_LATENCY_MS = SWEEP_INTERVAL_MS / 2;

const EMPTY_VALUE = JSON.stringify(createKeyData());

/** One attempt to store an update. */
interface Write {
  readonly update: KeyUpdate;
  readonly record: NewRecord & { readonly expected: string | undefined };
  readonly snapshot: Snapshot;
}

/**
 * Stores batches of updates by compare-and-swap: reads or predicts each record, applies the update, and writes it. It
 * resolves unknown outcomes itself instead of setting `Claim.outcomeUnknownUntil`, because it is more exact: a read
 * shows what was written, and a newer version invalidates a delayed write immediately.
 */
export class RecordWriter {
  private readonly history = new WriteHistory();
  /** The writes of a partially applied request. The next read shows which of them were applied. */
  private readonly unconfirmed = new WeakMap<KeyUpdate, Write>();
  private isClosed = false;

  constructor(
    private readonly client: TableClient,
    private readonly sweeper: Sweeper,
    private readonly reservations: Reservations,
    private readonly timeoutMs: number,
  ) {}

  /** Settles every update of `batch`. Retries conflicts until `timeoutMs`, and an error once. */
  async storeBatch(batch: KeyUpdate[]): Promise<void> {
    const startedAt = performance.now();
    const deadline = startedAt + this.timeoutMs;
    const failures: unknown[] = [];
    let reservedKeys: string[] | undefined;
    const canAttempt = (round: number): boolean => failures.length < 2 && (round < 3 || performance.now() < deadline);
    for (let round = 0; batch.length > 0 && !this.isClosed && canAttempt(round); round++) {
      if (
        !reservedKeys &&
        round >= STARVATION_THRESHOLD.rounds &&
        performance.now() - startedAt >= STARVATION_THRESHOLD.durationMs
      ) {
        await this.reservations.reserve((reservedKeys = batch.map(({ key }) => key)));
      }
      await this.attemptBatch(batch, round === 0).catch((error: unknown) => failures.push(error));
      batch = batch.filter(({ isSettled }) => !isSettled);
    }
    if (reservedKeys && !this.isClosed) void this.reservations.cancel(reservedKeys);
    for (const update of batch)
      update.reject(failures.at(-1) ?? new TimeoutError('No write succeeded', this.timeoutMs));
  }

  close(): void {
    this.isClosed = true;
  }

  private async attemptBatch(batch: KeyUpdate[], canPredict: boolean): Promise<void> {
    const estimate = canPredict ? this.estimate() : undefined;
    const writes: Write[] = [];
    const unknown: KeyUpdate[] = [];
    for (const update of batch) {
      const write = estimate && this.predictWrite(update, estimate);
      if (write) writes.push(write);
      else unknown.push(update);
    }
    if (unknown.length > 0) {
      const drafts = await this.readAndPrepare(unknown);
      writes.push(
        ...drafts.filter(({ update, snapshot }) => !this.reservations.isReservedByOther(update.key, snapshot)),
      );
      if (writes.length === 0 && drafts.length > 0) await sleep(RESERVED_POLL_INTERVAL_MS);
    }

    const inserts = writes.filter(({ record }) => record.expected === undefined);
    const updates = writes.filter(({ record }) => record.expected !== undefined);
    for (const outcome of await Promise.allSettled([this.write(inserts), this.write(updates)])) {
      if (outcome.status === 'rejected') throw outcome.reason;
    }
  }

  /** Returns an upper bound of the server time, so that no lease is shorter than the core assumes. */
  private estimate(): Snapshot | undefined {
    const { latestSnapshot } = this.client;
    if (!latestSnapshot) return undefined;
    const ageMs = performance.now() - latestSnapshot.sentAt;
    return ageMs < MAX_SNAPSHOT_AGE_MS ? { ...latestSnapshot, now: latestSnapshot.now + Math.ceil(ageMs) } : undefined;
  }

  /**
   * Prepares a write from this connection's last write, or from no record. Only its success confirms the prediction.
   */
  private predictWrite(update: KeyUpdate, estimate: Snapshot): Write | undefined {
    if (this.reservations.isReservedByOther(update.key, estimate)) return undefined;
    const last = this.history.getLastWrite(update.key);
    const stored = last && last.expiresAt >= estimate.watermark - SWEEP_INTERVAL_MS ? last : undefined;
    const record = parseRecord(stored);
    // An estimated time must never expire a lease or a queue entry.
    if (record.holders.concat(record.waiters).some(({ until }) => until <= estimate.now)) return undefined;
    return this.prepareWrite(update, stored, record, estimate);
  }

  /** Prepares writes from the stored records, and resolves the updates that need no write. */
  private async readAndPrepare(updates: KeyUpdate[]): Promise<Write[]> {
    const { snapshot, records } = await this.client.read(updates.map(({ key }) => key));
    return updates.flatMap((update) => {
      const stored = records.get(update.key);
      const earlier = this.unconfirmed.get(update);
      this.unconfirmed.delete(update);
      if (earlier && earlier.record.version === stored?.version) {
        this.confirmWrite(earlier);
        return [];
      }
      const write = this.prepareWrite(update, stored, parseRecord(stored), snapshot);
      if (!write) update.resolve();
      return write ?? [];
    });
  }

  private prepareWrite(
    update: KeyUpdate,
    stored: StoredRecord | undefined,
    record: KeyRecord,
    snapshot: Snapshot,
  ): Write | undefined {
    const { key } = update;
    // A failed write may still arrive. A newer version invalidates it, so write even if `value` is unchanged.
    const failedUntil = this.history.getFailedWriteExpiry(key);
    const { value, expiresAt } = update.apply(record, snapshot, failedUntil);
    if (failedUntil === undefined && value === (stored?.value ?? EMPTY_VALUE)) return undefined;
    const version = this.client.createVersion();
    return { update, snapshot, record: { key, version, value, expiresAt, expected: stored?.version } };
  }

  /** Sends writes that are all inserts, or all updates. */
  private async write(writes: Write[]): Promise<void> {
    if (writes.length === 0 || this.isClosed) return;
    const records = writes.map(({ record }) => record);
    const isInsert = records[0].expected === undefined;
    let count: number;
    try {
      count = await (isInsert ? this.client.insert(records) : this.client.update(records as RecordUpdate[]));
    } catch (error) {
      for (const { update, record, snapshot } of writes) {
        update.markOutcomeUnknown();
        this.history.recordFailure(record, snapshot.now);
      }
      throw error;
    }
    if (count === 0) return;
    this.sweeper.requestSweep();
    const now = performance.now();
    for (const write of writes) {
      write.update.markOutcomeUnknown();
      if (isInsert && now - write.snapshot.sentAt > MAX_INSERT_LATENCY_MS) continue;
      if (count === writes.length) this.confirmWrite(write);
      else this.unconfirmed.set(write.update, write);
    }
  }

  private confirmWrite({ update, record }: Write): void {
    this.history.recordSuccess(record);
    update.resolve();
  }
}
