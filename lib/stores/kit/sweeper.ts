import type { StoreContext } from '../../core/contract/store.js';
import { withTimeout } from '../../util/timeout.js';
import { FIRST_KEY, type TableClient } from './table-client.js';

/** The interval between sweeps, which is also the minimum retention of an expired record. */
export const SWEEP_INTERVAL_MS = 5_000;

/** How long `close` waits for a sweep, so that short-lived processes also delete records. */
const CLOSE_TIMEOUT_MS = 250;

/** A warning is logged if the watermark is ahead of the server's clock by more than this. */
const CLOCK_SKEW_WARNING_MS = 600_000;

/**
 * Deletes expired records, and is idle while the table is empty. The process that raises the watermark to the current
 * time deletes up to the previous watermark. New tokens start above the watermark, so they increase after a deletion,
 * even if the clock has stepped back.
 */
export class Sweeper {
  /** `running` includes the interval after a sweep. */
  private state: 'idle' | 'running' | 'closed' = 'idle';
  private lastSweep?: Promise<void>;
  private timer?: NodeJS.Timeout;
  /** True if another sweep must follow the interval. */
  private isRequested = false;

  constructor(
    private readonly client: TableClient,
    private readonly context: StoreContext,
  ) {}

  /** Ensures that a sweep is scheduled. */
  requestSweep(): void {
    this.isRequested = true;
    if (this.state === 'idle') this.runSweep();
  }

  async close(): Promise<void> {
    this.state = 'closed';
    clearTimeout(this.timer);
    if (this.lastSweep) await withTimeout(this.lastSweep, CLOSE_TIMEOUT_MS, 'The sweep did not end').catch(() => {});
  }

  private runSweep(): void {
    this.state = this.isRequested ? 'running' : 'idle';
    if (!this.isRequested) return;
    this.isRequested = false;
    this.lastSweep = this.sweep()
      .catch(() => true)
      .then((hasRecords) => {
        this.isRequested ||= hasRecords;
        if (this.state !== 'closed') this.timer = setTimeout(() => this.runSweep(), SWEEP_INTERVAL_MS).unref();
      });
  }

  /** Returns true if records remain. */
  private async sweep(): Promise<boolean> {
    const { client, context } = this;
    const { snapshot } = await client.read([]);
    const { now, watermark } = snapshot;
    if (watermark - now > CLOCK_SKEW_WARNING_MS) {
      const time = new Date(watermark).toISOString();
      context.warn(`The database's clock has gone back. Locks work, but their records are not deleted before ${time}.`);
    }
    if (now - watermark >= SWEEP_INTERVAL_MS && (await client.writeWatermark(snapshot, now, snapshot.reservations))) {
      await client.deleteExpired(watermark).catch((error: unknown) => {
        if (this.state !== 'closed') context.warn(`Expired lock records could not be deleted: ${String(error)}`);
      });
    }
    return (await client.keys(FIRST_KEY, 1)).length > 0;
  }
}
