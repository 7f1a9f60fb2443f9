import type { LockKeys } from './keys.js';
import type { LockHandle } from './lock-handle.js';
import type { Fallback, LockOptions } from './options.js';

/** The result type of a function, as far as it is known before the call. */
export type ResultKind = 'promise' | 'observable' | 'unknown';

/** The parameters of one locked call. The methods run user code, so they are called only where errors can be reported. */
export interface LockRequest {
  /** Names the caller in errors, such as `withLock` or `@Locked on Orders.pay`. */
  readonly callSite: string;
  readonly options: LockOptions | undefined;
  /** True for a call that the library makes for itself. It emits no events. */
  readonly isInternal?: boolean;
  /** True if the lock is expected to be held indefinitely, so that a long hold is not logged. */
  readonly isLongLived?: boolean;
  /** Set for a method that is not an async function, because another decorator may have wrapped one. */
  readonly wrappedMethod?: { readonly className: string; readonly name: string };
  getKeys(): LockKeys;
  /** Absent if the call returns the lock for its caller to release. */
  runBody?(lock: LockHandle): unknown;
  /** Returns the signal that cancels the wait, instead of `options.signal`. */
  getSignal?(): AbortSignal | undefined;
  /** Calls the `onBusy` function with the caller's receiver and arguments. */
  runFallback?(onBusy: Fallback): unknown;
}
