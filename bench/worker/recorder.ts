/** When a body began and ended, in ms on a clock that all processes share. */
export type Span = [start: number, end: number];

/** What happened in one run of one process. */
export class Counts {
  calls = 0;
  /** The number of calls that ended before the round's deadline. */
  callsBeforeDeadline = 0;
  failures = 0;
  firstFailure: string | undefined = undefined;
  /** How often a body added one to a counter. */
  increments = 0;
  /** The number of bodies that observed a concurrent holder that the lock should have excluded. */
  exclusionViolations = 0;
  spans: Span[] = [];
}

export type Report = Counts & { waits: Float32Array };

/** Stores wait times outside the heap, so that they add no garbage collection time. */
class RunRecorder extends Counts {
  #waits = new Float32Array(1 << 20);
  #count = 0;

  recordWait(ms: number): void {
    if (this.#count === this.#waits.length) {
      const full = this.#waits;
      this.#waits = new Float32Array(full.length * 2);
      this.#waits.set(full);
    }
    this.#waits[this.#count++] = ms;
  }

  recordFailure(error: unknown): void {
    this.failures++;
    this.firstFailure ??=
      String(error) + (error instanceof Error && error.cause instanceof Error ? ` (${error.cause.message})` : '');
  }

  /** Returns the report, and resets all counters. */
  flushReport(): Report {
    const report = { ...this, waits: this.#waits.slice(0, this.#count) };
    Object.assign(this, new Counts());
    this.#count = 0;
    return report;
  }
}

export const recorder = new RunRecorder();
