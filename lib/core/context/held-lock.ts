import { LockLostError, LockStoreError } from '../../errors.js';
import { runInRootContext } from '../../util/root-context.js';
import type { Task } from '../../util/timer-queue.js';
import { formatKeys } from '../contract/keys.js';
import type { LockHandle } from '../contract/lock-handle.js';
import type { LockRequest } from '../contract/lock-request.js';
import type { ResolvedOptions } from '../contract/options.js';
import type { LockRuntime } from '../contract/runtime.js';
import { LeaseReference } from '../lease/lease.js';
import type { LeaseRequester, Waiter } from '../lease/waiter.js';

type LockState =
  | 'acquiring'
  /** Its subscriber unsubscribed before all keys were acquired. */
  | 'cancelled'
  | 'running'
  /** Its call has ended, and a scope or a transaction retains it. */
  | 'retained'
  | 'released';

/** One key of a held lock. `parent` is set if the lock re-entered the key. */
export interface HeldKey extends LeaseReference {
  readonly holder: HeldLock;
  readonly parent?: HeldKey;
}

/** Shared by all locks that have no key yet, and never modified. */
const NO_KEYS: HeldKey[] = [];

/** The lease references of one call, from its request to their release. A lost lock keeps its state, and has a `lossError`. */
export class HeldLock implements LeaseRequester, Task {
  heapIndex = -1;
  readonly startTime = performance.now();
  /** The public interface of this lock, which the manager assigns. */
  handle!: LockHandle;
  state: LockState = 'acquiring';
  heldKeys = NO_KEYS;
  lossError?: LockLostError;
  waiter?: Waiter;
  /** True once a driver has applied its `fence` to a statement. */
  hasFencedStatement?: boolean;
  /** Called when the lock stops excluding other branches from `heldKeys` that it has re-entered. */
  onReentryEnd?: (heldKeys: readonly HeldKey[]) => void;
  /** Called when a transaction, or a lock that has re-entered this one, stops depending on it. */
  onDependentEnd?: () => void;
  grantTime?: number;
  private abortController?: AbortController;
  private releasing?: Promise<void>;
  private endListeners?: (() => void)[];

  constructor(
    readonly runtime: LockRuntime,
    readonly request: LockRequest,
    readonly keys: readonly string[],
    readonly options: ResolvedOptions,
    readonly waitSignal: AbortSignal | undefined,
  ) {}

  get isHeld(): boolean {
    return this.state === 'running' || this.state === 'retained';
  }

  get isLongLived(): boolean | undefined {
    return this.request.isLongLived;
  }

  /** Names the call in a message, without its keys. */
  get label(): string {
    const { callSite, options } = this.request;
    const isNamed = callSite.startsWith('@') || options?.name === undefined;
    return isNamed ? callSite : `${callSite} ${JSON.stringify(options.name)}`;
  }

  /** Created on first use, because most bodies never read it. */
  get signal(): AbortSignal {
    this.checkValidity(performance.now());
    this.abortController ??= new AbortController();
    if (this.lossError) this.abortController.abort(this.lossError);
    return this.abortController.signal;
  }

  /** The time until which the lock is valid unless it is lost or released first. */
  get validUntil(): number {
    const maxHoldEndTime = (this.grantTime ?? 0) + this.options.maxHold;
    return this.lossError ? 0 : Math.min(maxHoldEndTime, ...this.heldKeys.map(({ lease }) => lease.deadline));
  }

  findKey(key: string): HeldKey | undefined {
    return this.heldKeys.find((heldKey) => heldKey.key === key);
  }

  getMissingKeys(): readonly string[] {
    if (this.heldKeys.length === 0) return this.keys;
    if (this.heldKeys.length === this.keys.length) return [];
    const acquiredKeys = new Set(this.heldKeys.map(({ key }) => key));
    return this.keys.filter((key) => !acquiredKeys.has(key));
  }

  addReference(reference: LeaseReference): void {
    // A first `push` would allocate 16 elements.
    if (this.heldKeys.length === 0) this.heldKeys = [reference as HeldKey];
    else this.heldKeys.push(reference as HeldKey);
  }

  /** Adds a reference to the lease of `parent`. */
  reenterKey(parent: HeldKey): HeldKey {
    const heldKey = new LeaseReference(parent.lease, this, parent) as HeldKey;
    this.addReference(heldKey);
    return heldKey;
  }

  /** Releases the keys that match `predicate`, before the call has started. */
  releaseKeys(predicate: (heldKey: HeldKey) => boolean): void {
    const releasedKeys = this.heldKeys.filter(predicate);
    this.heldKeys = this.heldKeys.filter((heldKey) => !predicate(heldKey));
    for (const heldKey of releasedKeys) heldKey.release(performance.now(), () => {});
    this.endReentry(releasedKeys);
  }

  /** Ends the wait of a call whose subscriber has unsubscribed. */
  cancel(): void {
    if (this.state !== 'acquiring') return;
    this.state = 'cancelled';
    this.waiter?.fail(createUnsubscribeReason());
  }

  throwIfCancelled(): void {
    this.waitSignal?.throwIfAborted();
    if (this.state === 'cancelled') throw createUnsubscribeReason();
  }

  /**
   * Enters the state `running`, after all keys have been acquired.
   *
   * @throws If a key was lost while the call waited for the others.
   */
  start(): void {
    if (this.state === 'cancelled') throw createUnsubscribeReason();
    const now = performance.now();
    const error = this.getValidityError(now);
    if (error && this.heldKeys.some(({ parent }) => parent?.holder.lossError)) throw error;
    if (error) throw new LockStoreError(`${error.message} The call did not start.`, error, error.details);

    this.state = 'running';
    this.grantTime = now;
    const { minHold, maxHold, name } = this.options;
    if (minHold > 0) this.applyMinHold(now);
    this.runtime.timers.schedule(this, now + maxHold);
    if (this.emitsEvents) {
      const { keys, handle } = this;
      const waitTime = now - this.startTime;
      this.runtime.reporter.emit({ type: 'acquired', keys, name, waitTime, fencingToken: handle.fencingToken });
    }
  }

  /** Enforces `maxHold`. */
  onDue(): void {
    for (const { lease, parent } of this.heldKeys) {
      // After the call has ended, a re-entered key is bounded only by its own holder's `maxHold`.
      if (parent && this.state === 'retained') continue;
      lease.markLost(`it was held past its maxHold of ${this.options.maxHold} ms`);
    }
  }

  onLeaseLost(): void {
    this.checkValidity(performance.now());
  }

  /**
   * Detects a loss, including one whose timer has not fired yet.
   *
   * @returns True if all leases are certainly valid at `now`.
   */
  checkValidity(now: number): boolean {
    if (this.state === 'released') return false;
    if (!this.lossError && now - (this.grantTime ?? now) >= this.options.maxHold) this.onDue();
    let isValid = true;
    for (const heldKey of this.heldKeys) {
      const { lease } = heldKey;
      if (!lease.checkValidity(now)) isValid = false;
      // Only the first holder of a lease logs its loss.
      if (lease.lossReason) this.markLost(lease.lossReason, heldKey === lease.references.first);
    }
    return isValid;
  }

  /** @throws {LockLostError} If the lock is not certainly held. */
  assertHeld(): void {
    const error = this.getValidityError(performance.now());
    if (error) throw error;
  }

  /** Creates the error for a body that returned `result` on this lost lock. */
  createResultError(result: unknown): LockLostError {
    const { message, details } = this.lossError as LockLostError;
    return this.runtime.reporter.reportError(new LockLostError(message, result, details), this);
  }

  markLost(reason: string, shouldLog: boolean = true): void {
    if (this.lossError) return;
    const error = (this.lossError = this.createLostError(`was lost: ${reason}`));
    if (this.grantTime === undefined) return;
    if (shouldLog) this.runtime.reporter.log('error', error.details);
    this.emitEndEvent(performance.now());
    if (this.abortController) this.abortSignal(error);
    this.notifyEndListeners();
  }

  /** Aborts `signal` without releasing the lock. */
  abortSignal(reason: unknown): void {
    const abortController = (this.abortController ??= new AbortController());
    runInRootContext(() => abortController.abort(reason));
  }

  /** Calls `listener` once, synchronously, when the lock is lost or released. */
  addEndListener(listener: () => void): void {
    if (this.lossError || this.state === 'released') listener();
    else (this.endListeners ??= []).push(listener);
  }

  /** Resolves when the lock is lost or released. */
  waitUntilEnded(): Promise<void> {
    return new Promise((resolve) => this.addEndListener(resolve));
  }

  /** Releases all keys. Resolves when the store has responded for those that no other local lock references. */
  release(): Promise<void> {
    return (this.releasing ??= new Promise((resolve) => {
      const now = performance.now();
      this.checkValidity(now);
      // A listener that the check called may have released the lock already.
      if (this.state === 'released') return resolve(this.releasing);
      this.state = 'released';
      this.runtime.timers.cancel(this);
      this.notifyEndListeners();
      let pendingCount = this.heldKeys.length + 1;
      const onReleased = (wasHeld: boolean): void => {
        if (!wasHeld) this.markLost('the store no longer had it');
        if (--pendingCount > 0) return;
        if (!this.lossError) this.emitEndEvent(now);
        // Last, so that this branch's failure reaches the holder before the next branch starts.
        this.endReentry(this.heldKeys);
        resolve();
      };
      for (const heldKey of this.heldKeys) heldKey.release(now, onReleased);
      onReleased(true);
    }));
  }

  /** False for a call that only re-enters. */
  private get emitsEvents(): boolean {
    const { reporter } = this.runtime;
    return reporter.hasSubscribers && !this.request.isInternal && this.heldKeys.some(({ parent }) => !parent);
  }

  private endReentry(releasedKeys: readonly HeldKey[]): void {
    if (!this.onReentryEnd) return;
    this.onReentryEnd(releasedKeys);
    for (const holder of new Set(releasedKeys.map(({ parent }) => parent?.holder))) holder?.onDependentEnd?.();
  }

  private applyMinHold(now: number): void {
    for (const { lease, parent } of this.heldKeys) {
      lease.minHoldEndTime = Math.max(lease.minHoldEndTime, now + this.options.minHold);
      // A re-entered lease was granted without this `minHold`, which must be stored before the process can crash.
      if (parent) lease.scheduleRenewal(now);
    }
  }

  private getValidityError(now: number): LockLostError | undefined {
    const isValid = this.checkValidity(now);
    if (this.lossError || isValid) return this.lossError;
    return this.createLostError(this.state === 'released' ? 'has been released' : 'has not been confirmed in time');
  }

  private createLostError(predicate: string): LockLostError {
    const details = `The lock ${formatKeys(this.keys)} ${predicate}.`;
    return this.runtime.reporter.reportError(new LockLostError(`The lock ${predicate}.`, undefined, details), this);
  }

  private notifyEndListeners(): void {
    if (this.endListeners) for (const listener of this.endListeners.splice(0)) listener();
  }

  private emitEndEvent(now: number): void {
    if (this.grantTime === undefined || !this.emitsEvents) return;
    const { keys, lossError: error } = this;
    const fields = { keys, name: this.options.name, holdTime: now - this.grantTime };
    this.runtime.reporter.emit(error ? { type: 'lost', ...fields, error } : { type: 'released', ...fields });
  }
}

/** Creates the reason with which a call's wait or signal aborts when its subscriber unsubscribes. */
export function createUnsubscribeReason(): DOMException {
  return new DOMException('The subscriber has unsubscribed.', 'AbortError');
}
