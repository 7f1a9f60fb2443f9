// Runs of a fixed size, in which memory matters.
import { setImmediate as nextIteration, setTimeout as sleep } from 'node:timers/promises';
import type { Run } from '../job.js';
import { recorder } from './recorder.js';
import { createCaller, createId } from './traffic.js';

const ACQUIRE_BATCH_SIZE = 1_000;
const CHURN_CALLERS = 256;

/** The time that a run took, and the bytes by which the live heap grew. */
export interface RunCost {
  ms: number;
  heapBytes: number;
}

function measureLiveHeap(): number {
  globalThis.gc!();
  return process.memoryUsage().heapUsed;
}

/** Calls whose bodies wait until the gate opens. It allocates nothing per call, so heap growth is the lock's. */
class Gate {
  #startedCount = 0;
  #enteredCount = 0;
  #endedCount = 0;
  #open!: () => void;
  readonly #opened = new Promise<void>((resolve) => (this.#open = resolve));
  readonly #caller = createCaller();
  readonly #end = (): void => void this.#endedCount++;
  readonly #fail = (error: unknown): void => {
    this.#endedCount++;
    recorder.recordFailure(error);
  };

  call(run: Run, id: string): void {
    this.#startedCount++;
    run(id, this.#caller).then(this.#end, this.#fail);
  }

  enter(): Promise<void> {
    this.#enteredCount++;
    return this.#opened;
  }

  async waitUntilAllEntered(): Promise<void> {
    while (this.#enteredCount + this.#endedCount < this.#startedCount) await sleep(1);
  }

  /** Resolves when all calls have ended. */
  async open(): Promise<void> {
    this.#open();
    while (this.#endedCount < this.#startedCount) await sleep(1);
  }
}

let gate: Gate;

export function enterGate(): Promise<void> {
  return gate.enter();
}

/** Acquires `size` locks in batches, and holds them until `releaseAll`. */
export async function acquireAll(run: Run, size: number): Promise<RunCost> {
  const before = measureLiveHeap();
  const start = performance.now();
  gate = new Gate();
  for (let count = 1; count <= size; count++) {
    gate.call(run, createId());
    if (count % ACQUIRE_BATCH_SIZE === 0 || count === size) await gate.waitUntilAllEntered();
  }
  const ms = performance.now() - start;
  return { ms, heapBytes: measureLiveHeap() - before };
}

export async function releaseAll(): Promise<{ ms: number }> {
  const start = performance.now();
  await gate.open();
  return { ms: performance.now() - start };
}

/** Queues `size` callers behind one holder, then releases it and waits for all of them. */
export async function runQueue(run: Run, size: number): Promise<RunCost> {
  gate = new Gate();
  gate.call(run, 'hot');
  await gate.waitUntilAllEntered();
  const before = measureLiveHeap();
  const start = performance.now();
  for (let count = 0; count < size; count++) gate.call(run, 'hot');
  await nextIteration();
  const queuing = performance.now() - start;
  const heapBytes = measureLiveHeap() - before;
  return { ms: queuing + (await releaseAll()).ms, heapBytes };
}

/** Makes `size` calls on new keys. */
export async function runChurn(run: Run, size: number): Promise<RunCost> {
  const before = measureLiveHeap();
  const start = performance.now();
  let remainingCalls = size;
  const callSequentially = async (): Promise<void> => {
    for (const caller = createCaller(); remainingCalls-- > 0;) await run(createId(), caller);
  };
  await Promise.all(Array.from({ length: CHURN_CALLERS }, callSequentially));
  return { ms: performance.now() - start, heapBytes: measureLiveHeap() - before };
}
