import { computeBackoffMs } from '../../util/backoff.js';
import type { Database } from './database.js';
import { PAGE_ROW_COUNT } from './sql/statements.js';

/** The bounds of the interval between sweeps, which doubles while this process gets no grant. */
const INITIAL_INTERVAL_MS = 5_000;
const MAX_INTERVAL_MS = 300_000;

/** Deletes the rows of crashed holders, dead waiters and minimum holds. It stops when the table is empty. */
export class Sweeper {
  private timer: NodeJS.Timeout | undefined;
  /** The sweeps since the last call of `schedule`. */
  private idleSweepCount = 0;
  private isClosed = false;

  constructor(
    private readonly database: Database,
    private readonly statement: string,
  ) {}

  /** Makes sure that a sweep comes soon. */
  schedule(): void {
    if (this.timer !== undefined && this.idleSweepCount === 0) return;
    this.idleSweepCount = 0;
    this.setTimer();
  }

  /** Sweeps now, a page at a time so that batches pass in between. Resolves to true if the table is empty. */
  async sweep(): Promise<boolean> {
    for (;;) {
      const { deleted, empty } = await this.database.run<{ deleted: number; empty: boolean }>(() => this.statement);
      if (deleted < PAGE_ROW_COUNT) return empty;
    }
  }

  /** Cancels the next sweep, and all later ones. */
  close(): void {
    this.isClosed = true;
    clearTimeout(this.timer);
  }

  private setTimer(): void {
    clearTimeout(this.timer);
    if (this.isClosed) return;
    this.timer = setTimeout(
      () => void this.onTimer(),
      computeBackoffMs(this.idleSweepCount, INITIAL_INTERVAL_MS, MAX_INTERVAL_MS),
    ).unref();
  }

  private async onTimer(): Promise<void> {
    this.timer = undefined;
    this.idleSweepCount++;
    const empty = await this.sweep().catch(() => false);
    if (!empty && this.timer === undefined) this.setTimer();
  }
}
