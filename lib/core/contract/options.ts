import { LockUsageError } from '../../errors.js';
import {
  allowInfinity,
  createEnumRule,
  createIntegerRule,
  type OptionRules,
  STRING_RULE,
  validateOptions,
} from '../../util/option-rules.js';
import type { LockMode } from './store.js';

/** Produces the result of a call whose lock is busy. */
export type Fallback<Result = unknown> = () => Result;

/** Options of one locked call. Durations are integer milliseconds. */
export interface LockOptions {
  /** The lease time: how long a crashed holder blocks others. The lease is renewed after each third. Default 30,000. */
  ttl?: number;
  /** How long to wait for the lock. 0 is exactly one attempt; `Infinity` is allowed. Default 10,000. */
  wait?: number;
  /**
   * The outcome if the lock is busy: a `LockBusyError`, `undefined` with `'skip'`, or the result of a function. The last
   * two make `wait` default to 0. Default `'throw'`.
   */
  onBusy?: 'throw' | 'skip' | Fallback;
  /** Cancels the wait with the signal's reason. It has no effect once the lock is held. */
  signal?: AbortSignal;
  /** After this time the lock's signal aborts and renewal stops. Default: no limit. */
  maxHold?: number;
  /** Excludes other callers until this long after the grant, even if the holder exits. Default 0. */
  minHold?: number;
  /**
   * When the call re-enters a running holder of its key in the same async context: `true` if the holder provably awaits
   * the call, `'context'` always, and `false` never. Default `true`.
   */
  reentrant?: boolean | 'context';
  /** `'shared'` is the read side of a read/write lock. Default `'exclusive'`. */
  mode?: LockMode;
  /** Makes the key a semaphore: the call runs while the key has fewer holders than this. Default 1. */
  permits?: number;
  /**
   * Makes PostgreSQL or MySQL refuse the call's statements once a later holder has overtaken it. The module's default does
   * not apply to a call with `permits`. Default `false`.
   */
  fence?: boolean;
  /** Labels the call in events, metrics and `inspect`, so it must not contain an id. Default: the template of `@Locked`. */
  name?: string;
}

/** Options of a leader election. */
export interface LeadershipOptions {
  /** The time until a crashed leader is replaced, in ms. Default: the module's `ttl`. */
  ttl?: number;
  /** Fences the statements of an `@OnLeader` method, and those inside the handle's `reenter`. Default: the module's. */
  fence?: boolean;
}

/** Options of `LockHandle.transfer`. */
export interface TransferOptions {
  /** How long the keys stay held if no process resumes the lock, in ms. */
  within: number;
}

/** Options of `LockService.resume`. The ticket provides the mode, the permits and the default `name`. */
export type ResumeOptions = Pick<LockOptions, 'ttl' | 'maxHold' | 'name' | 'fence'>;

/** Settings of one app's locks. Durations are integer milliseconds. */
export interface LockSettings extends Pick<LockOptions, 'ttl' | 'wait' | 'maxHold' | 'reentrant' | 'fence'> {
  /** Precedes every key in the store, and may be empty. Default `'lock:'`. */
  prefix?: string;
  /** The timeout of one store operation. Default 2,000. */
  storeTimeout?: number;
  /** How long shutdown waits for accepted calls and their releases. Default 10,000. */
  shutdownGrace?: number;
  /** The maximum number of waiting callers in this process. The next gets `LockBusyError` at once. Default 100,000. */
  maxWaiters?: number;
}

/** `LockSettings` with all defaults applied. */
export type ResolvedSettings = Required<LockSettings> & { readonly observesDrivers: boolean };

/** `LockOptions` with all defaults applied. */
export type ResolvedOptions = Required<Omit<LockOptions, 'signal'>>;

const isFunction = (value: unknown): boolean => typeof value === 'function';

export const LEADERSHIP_RULES: OptionRules = new Map([
  ['ttl', createIntegerRule(1)],
  ['fence', createEnumRule(true, false)],
]);

export const TRANSFER_RULES: OptionRules = new Map([['within', createIntegerRule(1)]]);

const HOLD_RULES: OptionRules = new Map([...LEADERSHIP_RULES, ['maxHold', allowInfinity(createIntegerRule(1))]]);

const ACQUIRE_RULES: OptionRules = new Map([
  ['wait', allowInfinity(createIntegerRule(0))],
  ['reentrant', createEnumRule(true, false, 'context')],
]);

export const SCHEDULER_RULES: OptionRules = HOLD_RULES;

export const RESUME_RULES: OptionRules = new Map([...HOLD_RULES, ['name', STRING_RULE]]);

export const SETTING_RULES: OptionRules = new Map([
  ...HOLD_RULES,
  ...ACQUIRE_RULES,
  ['prefix', STRING_RULE],
  ['storeTimeout', createIntegerRule(1)],
  ['shutdownGrace', allowInfinity(createIntegerRule(0))],
  ['maxWaiters', allowInfinity(createIntegerRule(0, ''))],
]);

export const CALL_RULES: OptionRules = new Map([
  ...RESUME_RULES,
  ...ACQUIRE_RULES,
  [
    'onBusy',
    {
      expected: "'throw' or 'skip', or a function",
      accepts: (value: unknown): boolean => value === 'throw' || value === 'skip' || isFunction(value),
    },
  ],
  ['minHold', createIntegerRule(0)],
  ['mode', createEnumRule('exclusive', 'shared')],
  ['permits', createIntegerRule(1, '')],
  ['signal', { expected: 'an AbortSignal', accepts: (value: unknown): boolean => value instanceof AbortSignal }],
]);

export const DECORATOR_RULES: OptionRules = new Map([
  ...CALL_RULES,
  ['signal', { expected: "a function from the method's arguments to an AbortSignal", accepts: isFunction }],
]);

/** @throws {LockUsageError} For the first unknown, invalid or conflicting option of a call. */
export function validateCallOptions(options: unknown, rules: OptionRules, callSite: string): void {
  validateOptions(options, rules, callSite);
  const { mode, permits = 1, fence } = (options ?? {}) as LockOptions;
  if (mode === 'shared' && permits !== 1) {
    throw new LockUsageError(`${callSite}: mode 'shared' admits any number of readers. Remove "mode" or "permits".`);
  }
  if (fence && permits !== 1) {
    throw new LockUsageError(`${callSite}: holders with "permits" overlap by design, so they cannot have a "fence".`);
  }
}

/** Applies the defaults to validated `settings`. */
export function resolveSettings(settings: LockSettings & { transactions?: unknown }): ResolvedSettings {
  return {
    observesDrivers: settings.transactions !== false,
    fence: settings.fence ?? false,
    prefix: settings.prefix ?? 'lock:',
    ttl: settings.ttl ?? 30_000,
    wait: settings.wait ?? 10_000,
    maxHold: settings.maxHold ?? Infinity,
    reentrant: settings.reentrant ?? true,
    storeTimeout: settings.storeTimeout ?? 2_000,
    shutdownGrace: settings.shutdownGrace ?? 10_000,
    maxWaiters: settings.maxWaiters ?? 100_000,
  };
}

/** Applies the defaults to validated `options`. */
export function resolveOptions(options: LockOptions, settings: ResolvedSettings): ResolvedOptions {
  const onBusy = options.onBusy ?? 'throw';
  const fence = options.fence ?? (settings.fence && (options.permits ?? 1) === 1);
  if (fence && !settings.observesDrivers) {
    throw new LockUsageError('The option "fence" needs the driver hooks. Remove transactions: false from LockModule.');
  }
  return {
    fence,
    ttl: options.ttl ?? settings.ttl,
    wait: options.wait ?? (onBusy === 'throw' ? settings.wait : 0),
    onBusy,
    maxHold: options.maxHold ?? settings.maxHold,
    minHold: options.minHold ?? 0,
    reentrant: options.reentrant ?? settings.reentrant,
    mode: options.mode ?? 'exclusive',
    permits: options.permits ?? 1,
    name: options.name ?? 'unnamed',
  };
}

/** True if both calls would send the same claim, so that a lease of one can serve the other. */
export function isSameClaim(a: ResolvedOptions, b: ResolvedOptions): boolean {
  return (
    a.ttl === b.ttl && a.mode === b.mode && a.permits === b.permits && a.minHold === b.minHold && a.name === b.name
  );
}
