import * as fc from 'fast-check';
import type { LockOptions } from 'nestjs-locked';
import type { NetworkFault } from '../fault-injecting-store.js';

export const APP_COUNT = 3;
export const KEYS = ['a', 'b', 'c', 'd'];

export interface Call {
  keys: readonly string[];
  /** A scope takes no keys, and only runs its children. */
  api: 'withLock' | 'acquire' | 'scope';
  options: LockOptions;
  cancelAfter?: number;
  work: number;
  throws: boolean;
  children: readonly Call[];
  /** How the body makes its nested calls. */
  nesting: 'sequential' | 'parallel' | 'unawaited' | 'late';
}

const optional = <T>(value: fc.Arbitrary<T>, oneIn = 6) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: oneIn - 1 }, { arbitrary: value, weight: 1 });

/** Few distinct moments, so that things often happen at once. */
const timeOffset = fc.constantFrom(0, 0, 0, 1, 2, 5, 20, 21, 60, 150, 300, 700);
const app = fc.nat(APP_COUNT - 1);

/** `d` is a semaphore, and callers disagree on whether `c` is. */
const keysAndMode = fc.oneof(
  { weight: 4, arbitrary: fc.record({ keys: fc.constant(['a']) }) },
  {
    weight: 6,
    arbitrary: fc.record({
      keys: fc.array(fc.constantFrom('a', 'b', 'c'), { minLength: 1, maxLength: 4 }),
      mode: optional(fc.constant('shared' as const), 3),
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({ keys: fc.constantFrom(['d'], ['d'], ['d'], ['d', 'c']), permits: fc.constant(2) }),
  },
);

const options = fc.record({
  wait: fc.constantFrom(3_000, 3_000, 3_000, 0, 30, 200),
  ttl: optional(fc.constantFrom(100, 2_000), 4),
  onBusy: optional(fc.constant('skip' as const)),
  minHold: optional(fc.constantFrom(40, 900), 10),
  maxHold: optional(fc.constantFrom(10, 200), 12),
  reentrant: optional(fc.constant(false), 10),
});

function call(depth: number): fc.Arbitrary<Call> {
  return fc
    .record({
      keysAndMode,
      options,
      api: fc.constantFrom('withLock', 'withLock', 'withLock', 'withLock', 'acquire', 'scope'),
      cancelAfter: optional(timeOffset),
      work: fc.constantFrom(0, 0, 0, 1, 3, 20, 150, 800),
      throws: fc.constantFrom(false, false, false, true),
      children: depth > 0 ? fc.oneof(fc.constant([]), fc.array(call(depth - 1), { maxLength: 3 })) : fc.constant([]),
      nesting: fc.constantFrom('sequential', 'sequential', 'parallel', 'parallel', 'unawaited', 'late'),
    })
    .map(({ keysAndMode: { keys, ...keysAndMode }, options, ...rest }) => ({
      ...rest,
      keys,
      options: { ...options, ...keysAndMode },
    }));
}

const delay = fc.constantFrom(0, 0, 0, 0, 1, 1, 2, 4, 30, 120, 450);
const networkFault: fc.Arbitrary<NetworkFault> = fc.record({
  requestDelayMs: delay,
  responseDelayMs: delay,
  fault: optional(fc.constantFrom('refuse', 'lose-request', 'fail-reply', 'lose-reply')),
});

const faultEvent = fc.oneof(
  fc.record({ type: fc.constant('eviction'), at: timeOffset, app, key: fc.constantFrom(...KEYS) }),
  fc.record({ type: fc.constant('outage'), at: timeOffset, app, durationMs: fc.constantFrom(50, 400, 1_500) }),
  fc.record({ type: fc.constant('shutdown'), at: timeOffset, app }),
);

/** Whether a call inherits the async context of the last body that its app has started, as from a pool. */
const inheritsContext = fc.constantFrom(false, false, true);

export const scenario = fc.record({
  calls: fc.array(fc.record({ at: timeOffset, app, call: call(3), inheritsContext }), {
    minLength: 1,
    maxLength: 14,
    size: 'max',
  }),
  /** Applied to the operations in a cycle. */
  networkFaults: fc.oneof(fc.constant([]), fc.array(networkFault, { maxLength: 23, size: 'max' })),
  faultEvents: fc.oneof(fc.constant([]), fc.array(faultEvent, { maxLength: 4 })),
  grantsDirectly: fc.boolean(),
  shutdownGrace: fc.constantFrom(5_000, 0, 100),
  maxWaiters: fc.constantFrom(100, 100, 100, 2),
});

export type Scenario = typeof scenario extends fc.Arbitrary<infer Value> ? Value : never;
