import { randomInt } from 'node:crypto';
import { BUCKETS } from './format.js';
import { pruneQueue } from './queue.js';
import type { Session } from './session.js';
import type { Tree } from './tree.js';

/** The maximum number of keys read in one step, which bounds the load that many processes put on a full store. */
const KEYS_PER_STEP = 200;
/** The ms by which a hold may start after the call that asked for it. If it took longer, a later round finds it. */
const HOLD_MARGIN_MS = 250;

/** Deletes empty key nodes, and the holds and parked entries that are over, whichever process left them. */
export class Sweeper {
  private readonly timers = new Set<NodeJS.Timeout>();
  private bucket = randomInt(BUCKETS.length);

  /** Visits one bucket every `interval` ms. */
  constructor(
    private readonly session: Session,
    private readonly intervalMs: number,
  ) {
    this.schedule(intervalMs, this.sweepNextBucket);
  }

  /** Prunes one key when its hold or parked entry is over, at a moment of `performance.now()`. */
  schedulePrune(path: string, time: number): void {
    const ms = Math.max(0, time - performance.now()) + HOLD_MARGIN_MS;
    this.schedule(Math.min(ms, 2 ** 31 - 1), () => this.runIgnoringErrors((tree) => pruneQueue(tree, path)));
  }

  /** Stops all timers. */
  close(): void {
    this.timers.forEach((timer) => clearTimeout(timer));
  }

  private readonly sweepNextBucket = async (): Promise<void> => {
    this.bucket = (this.bucket + 1) % BUCKETS.length;
    const bucketPath = `${this.session.root}/${BUCKETS[this.bucket]}`;
    await this.runIgnoringErrors(async (tree) => {
      const names = await tree.getChildren(bucketPath);
      const start = names.length > KEYS_PER_STEP ? randomInt(names.length) : 0;
      const sample = [...names.slice(start), ...names.slice(0, start)].slice(0, KEYS_PER_STEP);
      await Promise.all(sample.map((name) => pruneQueue(tree, `${bucketPath}/${name}`)));
    });
    this.schedule(this.intervalMs, this.sweepNextBucket);
  };

  /** What fails now is found again in a later round. */
  private async runIgnoringErrors(task: (tree: Tree) => Promise<unknown>): Promise<void> {
    await this.session.run(task).catch(() => {});
  }

  private schedule(ms: number, task: () => Promise<void>): void {
    if (this.session.isClosed) return;
    const timer = setTimeout(() => {
      this.timers.delete(timer);
      void task();
    }, ms);
    this.timers.add(timer);
  }
}
