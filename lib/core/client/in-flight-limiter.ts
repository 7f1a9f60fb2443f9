import { LinkedList, type ListNode } from '../../util/linked-list.js';

/** Default limit on in-flight store operations. It exceeds `MAX_KEYS`, so one multi-key call fits within it. */
const DEFAULT_MAX_IN_FLIGHT = 1_024;

/** During a response gap of this length, as when this process is paused, the store may have lost its data. */
const LONG_RESPONSE_GAP_MS = 1_000;

/** How an operation is queued when the limit is reached. */
export type Priority =
  /** Renews or releases a lease. It counts towards the limit, but is never queued. */
  | 'holder'
  /** Requests a key, or withdraws such a request. */
  | 'request'
  /** Repeats a request. These alternate with new requests, so that neither kind starves. */
  | 'heartbeat';

/** An operation that the limiter can queue. */
export interface LimitedOperation extends ListNode<LimitedOperation> {
  /** The queue that contains the operation until it is sent. */
  backlog?: LinkedList<LimitedOperation>;
  wasQueued: boolean;
  send(sequenceNumber: number): void;
}

/**
 * Limits the number of claim operations that are in flight. Excess operations are queued here, where their time does
 * not count towards `storeTimeout`, they can be cancelled without a request, and they delay no renewal or release.
 */
export class InFlightLimiter {
  maxInFlight = DEFAULT_MAX_IN_FLIGHT;
  lastResponseTime = -Infinity;
  /** The time of the last response that ended a long gap. */
  private lastGapEndTime = -Infinity;
  private readonly requests = new LinkedList<LimitedOperation>();
  private readonly heartbeats = new LinkedList<LimitedOperation>();
  private lastSentNumber = 0;
  /** Earlier operations no longer count, so an unresponsive shard delays the others only if it alone fills the limit. */
  private highestCompletedNumber = 0;
  private lastUsedBacklog = this.heartbeats;
  private isSendingBacklog = false;

  get hasBacklog(): boolean {
    return this.requests.size + this.heartbeats.size > 0;
  }

  private get hasCapacity(): boolean {
    return this.lastSentNumber - this.highestCompletedNumber < this.maxInFlight;
  }

  /** True if a long gap between responses lies after `time`. */
  hadResponseGapSince(time: number): boolean {
    return time + LONG_RESPONSE_GAP_MS <= this.lastGapEndTime;
  }

  recordResponse(now: number): void {
    if (now - this.lastResponseTime >= LONG_RESPONSE_GAP_MS) this.lastGapEndTime = now;
    this.lastResponseTime = now;
  }

  /** Frees the capacity of an operation that has succeeded or failed. */
  recordCompletion(sequenceNumber: number): void {
    this.highestCompletedNumber = Math.max(this.highestCompletedNumber, sequenceNumber);
  }

  /** Sends `operation` now if the limit allows, and otherwise queues it. */
  submit(operation: LimitedOperation, priority: Priority): void {
    if (this.hasCapacity || priority === 'holder') return operation.send(++this.lastSentNumber);
    operation.backlog = priority === 'heartbeat' ? this.heartbeats : this.requests;
    operation.backlog.push(operation);
    operation.wasQueued = true;
  }

  /** @returns True if `operation` was still queued. */
  dequeue(operation: LimitedOperation): boolean {
    const { backlog } = operation;
    operation.backlog = undefined;
    backlog?.remove(operation);
    return backlog !== undefined;
  }

  /** Sends queued operations until the limit is reached. */
  sendBacklog(): void {
    // An in-process store may respond synchronously.
    if (this.isSendingBacklog) return;
    this.isSendingBacklog = true;
    while (this.hasBacklog && this.hasCapacity) {
      const otherBacklog = this.lastUsedBacklog === this.requests ? this.heartbeats : this.requests;
      if (otherBacklog.first) this.lastUsedBacklog = otherBacklog;
      const operation = this.lastUsedBacklog.first as LimitedOperation;
      this.dequeue(operation);
      operation.send(++this.lastSentNumber);
    }
    this.isSendingBacklog = false;
  }
}
