import type { LockLostError, LockStoreError } from '../../errors.js';

/** The fields of every event. */
export interface LockEventBase {
  readonly keys: readonly string[];
  /** The template of `@Locked`, or the call's `name` option: a label of low cardinality. */
  readonly name: string;
}

/**
 * A state change of one of this app's locks. Durations are in ms. The events of one held lock share their `keys` array.
 * A call that only re-enters emits no events.
 */
export type LockEvent = LockEventBase &
  (
    | { readonly type: 'acquired'; readonly waitTime: number; readonly fencingToken: number }
    | { readonly type: 'busy'; readonly waitTime: number }
    | { readonly type: 'released'; readonly holdTime: number }
    | { readonly type: 'lost'; readonly holdTime: number; readonly error: LockLostError }
    /** `waitTime` is present if an acquisition failed, and absent if a renewal or a release failed. */
    | { readonly type: 'store-error'; readonly waitTime?: number; readonly error: LockStoreError }
  );
