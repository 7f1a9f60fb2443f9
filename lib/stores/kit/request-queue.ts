import { TimeoutError } from '../../util/timeout.js';
import { KeyUpdate, type Request } from './key-update.js';
import type { Operation } from './operations.js';
import { MAX_BATCH_KEYS } from './table-client.js';

/** The limit on in-flight batches. Requests that arrive at the limit are merged into later batches. */
const MAX_IN_FLIGHT_BATCHES = 4;

/** Groups requests into multi-key batches. A key is in at most one batch, which preserves the order of its requests. */
export class RequestQueue {
  /** The unsent requests of each key that has some, or that is in a batch. */
  private readonly unsent = new Map<string, Request[]>();
  /** The keys that have unsent requests and are in no batch. */
  private readonly ready = new Set<string>();
  private inFlightCount = 0;
  private isScheduled = false;

  constructor(
    /** Settles every update of a batch. */
    private readonly send: (batch: KeyUpdate[]) => Promise<void>,
    private readonly wake: (owner: string) => void,
    /** A request that is still unsent after this time is rejected. */
    private readonly queueTimeoutMs: number,
  ) {}

  add<Result>(key: string, operation: Operation<Result>): Promise<Result> {
    const resolvers = Promise.withResolvers<Result>();
    const request = { operation, resolvers, enqueueTime: performance.now() };
    const requests = this.unsent.get(key);
    if (requests) {
      requests.push(request);
    } else {
      this.unsent.set(key, [request]);
      this.ready.add(key);
      this.schedule();
    }
    return resolvers.promise;
  }

  private schedule(): void {
    if (this.isScheduled || this.ready.size === 0) return;
    this.isScheduled = true;
    setImmediate(() => {
      this.isScheduled = false;
      while (this.inFlightCount < MAX_IN_FLIGHT_BATCHES && this.ready.size > 0) void this.runBatch(this.takeBatch());
    });
  }

  private async runBatch(batch: KeyUpdate[]): Promise<void> {
    this.inFlightCount++;
    await this.send(batch);
    this.inFlightCount--;
    this.schedule();
  }

  private takeBatch(): KeyUpdate[] {
    const batch: KeyUpdate[] = [];
    const minEnqueueTime = performance.now() - this.queueTimeoutMs;
    for (const key of this.ready) {
      this.ready.delete(key);
      const requests = this.unsent.get(key)!;
      this.unsent.set(key, []);
      while (requests.length > 0 && requests[0].enqueueTime < minEnqueueTime) {
        requests
          .shift()!
          .resolvers.reject(new TimeoutError('The queued request was not sent to the database', this.queueTimeoutMs));
      }
      if (requests.length === 0) this.handleSettled(key, []);
      else if (batch.push(new KeyUpdate(key, requests, this.handleSettled)) === MAX_BATCH_KEYS) break;
    }
    return batch;
  }

  private readonly handleSettled = (key: string, waitersToWake: string[]): void => {
    if (this.unsent.get(key)!.length === 0) this.unsent.delete(key);
    else this.ready.add(key);
    this.schedule();
    for (const owner of waitersToWake) this.wake(owner);
  };
}
