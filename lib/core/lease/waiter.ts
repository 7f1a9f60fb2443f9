import { addAbortListener } from 'node:events';
import type { Task, TimerQueue } from '../../util/timer-queue.js';
import type { ResolvedOptions } from '../contract/options.js';
import type { LeaseHolder, LeaseReference } from './lease.js';

/** A caller of the lease layer. */
export interface LeaseRequester extends LeaseHolder {
  readonly options: ResolvedOptions;
  /** The time from which `options.wait` counts. */
  readonly startTime: number;
  /** Cancels the wait. */
  readonly waitSignal: AbortSignal | undefined;
  /** The requester's current wait, which `Waiter` sets and clears. */
  waiter?: Waiter;
  /** Receives the reference synchronously on the grant, so that no lease is ever without a holder. */
  addReference(reference: LeaseReference): void;
}

/** A key that a call did not acquire. */
export interface BusyKey {
  readonly key: string;
  /** Completes the sentence "The lock is busy ...". It names no key. */
  readonly reason: string;
  /** Additional text for the developer, which may name keys. */
  readonly details?: string;
  /**
   * Set if the caller's own request holds the key: through a parallel `'branch'`, or a holder in its async `'context'`.
   * No other request then does the work, so the call must fail instead of being skipped.
   */
  readonly blockedBy?: 'branch' | 'context';
}

/** Resolves to `undefined` on success. Rejects if the wait is cancelled or the store fails. */
export type WaitResult = Promise<BusyKey | undefined>;

export type ResolveWait = (busyKey: BusyKey | undefined) => void;
export type RejectWait = (error: unknown) => void;

/** The waiters of each signal share one listener: an `EventTarget` scans its listeners, and warns above ten. */
const groupsBySignal = new WeakMap<AbortSignal, { waiters: Set<Waiter>; listener: Disposable }>();

/** A queued call. It ends when it is served, times out or is cancelled. */
export abstract class Waiter implements Task {
  heapIndex = -1;
  previous?: this;
  next?: this;

  constructor(
    readonly requester: LeaseRequester,
    protected readonly timers: TimerQueue,
    private readonly resolve: ResolveWait,
    private readonly reject: RejectWait,
  ) {
    requester.waiter = this;
    if (requester.waitSignal) watchSignal(requester.waitSignal, this);
  }

  /** Ends the wait: successfully, or with the key that was busy. */
  settle(busyKey?: BusyKey): void {
    this.detach();
    this.resolve(busyKey);
  }

  /** Ends the wait successfully, after the store has written its pending requests to the socket. */
  settleAfterFlush(): void {
    this.detach();
    setImmediate(this.resolve, undefined);
  }

  fail(error: unknown): void {
    this.detach();
    this.reject(error);
  }

  /** Returns the local references that must all be released before this waiter can be served. */
  abstract getBlockingReferences(): LeaseReference[];

  abstract onDue(now: number, dueTime: number): void;

  /** Removes the waiter from its queue. */
  protected abstract dequeue(): void;

  private detach(): void {
    const { requester } = this;
    this.timers.cancel(this);
    if (requester.waiter === this) requester.waiter = undefined;
    if (requester.waitSignal) unwatchSignal(requester.waitSignal, this);
    this.dequeue();
  }
}

function watchSignal(signal: AbortSignal, waiter: Waiter): void {
  const group = groupsBySignal.getOrInsertComputed(signal, () => {
    const waiters = new Set<Waiter>();
    // In reverse order, so that no waiter reaches the front and sends a request just before it is cancelled too.
    const listener = addAbortListener(signal, () => [...waiters].reverse().forEach((each) => each.fail(signal.reason)));
    return { waiters, listener };
  });
  group.waiters.add(waiter);
}

/** Node keeps a signal from `AbortSignal.any` alive for as long as it has a listener. */
function unwatchSignal(signal: AbortSignal, waiter: Waiter): void {
  const group = groupsBySignal.get(signal);
  if (!group?.waiters.delete(waiter) || group.waiters.size > 0) return;
  group.listener[Symbol.dispose]();
  groupsBySignal.delete(signal);
}
