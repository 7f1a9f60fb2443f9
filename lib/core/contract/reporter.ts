import { type Observable, Subject } from 'rxjs';
import { type LockStoreError, LockUsageError } from '../../errors.js';
import { runOutsideSections } from '../../util/async-context.js';
import { deduplicateLog } from '../../util/deduplicate-log.js';
import { GuardedObservable } from '../../util/guarded-observable.js';
import { runInRootContext } from '../../util/root-context.js';
import type { LockEvent } from './events.js';

/** Failures less than this far apart are logged as one outage, even if some operations succeed between them. */
const OUTAGE_MERGE_INTERVAL_MS = 1_000;

/** The log output of the core. */
export type Logger = Record<'log' | 'warn' | 'error', (message: string) => void> & { debug?(message: string): void };

/** The call that an error belongs to. */
export interface ErrorSource {
  readonly label: string;
  readonly keys: readonly string[];
}

/** Publishes the core's events, log lines and errors. */
export class Reporter {
  private readonly subject = new Subject<LockEvent>();
  /** The start of the logged outage, until its end has been logged. */
  private outageStartTime?: number;
  private lastFailureTime = -Infinity;

  readonly events$: Observable<LockEvent> = this.guardSubscribers(this.subject);

  /** Logs each distinct warning once. */
  readonly warnOnce = deduplicateLog((message) => this.log('warn', message));

  /** Logs each distinct error once. */
  readonly errorOnce = deduplicateLog((message) => this.log('error', message));

  constructor(private readonly logger: Logger) {}

  /** False if building an event would be wasted work. */
  get hasSubscribers(): boolean {
    return this.subject.observed;
  }

  /** Emits an event that ends a wait in its caller's async context, and any other in the root context. */
  emit(event: LockEvent): void {
    const notify = (): void => this.subject.next(event);
    if ('waitTime' in event) runOutsideSections(notify);
    else runInRootContext(notify);
  }

  /** Wraps a stream that users subscribe to, so that their errors are logged. */
  guardSubscribers<T>(source: Observable<T>): Observable<T> {
    return new GuardedObservable(source, (error) => {
      this.warnOnce(`A subscriber threw ${JSON.stringify(String(error))}.`);
    });
  }

  log(level: keyof Logger, message: string): void {
    try {
      runInRootContext(() => this.logger[level]?.(message));
    } catch {
      // A failing logger must not affect a lock, and there is no other output for its error.
    }
  }

  /**
   * Every error that the core raises passes through here before it reaches the caller. A usage error is also logged,
   * because the caller may be a cron job or a listener whose errors are discarded.
   *
   * @returns `error`.
   */
  reportError<T>(error: T, _source?: ErrorSource): T {
    if (error instanceof LockUsageError) this.warnOnce(error.details);
    return error;
  }

  /** Logs the first failure of an outage. */
  recordStoreFailure(error: LockStoreError): void {
    const now = performance.now();
    if (this.outageStartTime === undefined && now - this.lastFailureTime > OUTAGE_MERGE_INTERVAL_MS) {
      this.outageStartTime = now;
      this.log('error', error.details);
    }
    this.lastFailureTime = now;
  }

  /** Logs the end of a logged outage. */
  recordStoreSuccess(): void {
    if (this.outageStartTime === undefined) return;
    const durationMs = Math.round(performance.now() - this.outageStartTime);
    this.outageStartTime = undefined;
    this.log('log', `The lock store has recovered, ${durationMs} ms after it failed.`);
  }

  close(): void {
    runInRootContext(() => this.subject.complete());
  }
}
