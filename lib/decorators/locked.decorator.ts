/* eslint-disable @typescript-eslint/no-explicit-any -- only `any` lets a function with any parameters be given */
import { validateCallOptions, DECORATOR_RULES, type LockOptions } from '../core/contract/options.js';
import { compileKeys } from '../keys/compile-keys.js';
import type { KeySource } from '../keys/key-types.js';
import { getParameters } from '../keys/method-source.js';
import { createMethodDecorator } from './decorated-method.js';
import { declareKeys } from './key-conflicts.js';
import { type LockedMethod, MethodRequest } from './method-request.js';
import type { LockDecorator } from './method-types.js';

/** Options that suit both `@Locked` and the service. */
export type LockedOptions = Omit<LockOptions, 'signal'>;

/** All options of `@Locked`. Its functions get the method's `this` and arguments. */
export interface LockedMethodOptions extends Omit<LockedOptions, 'onBusy'> {
  /**
   * What a busy lock gives without running the method: a `LockBusyError`, `undefined` with `'skip'`, or the result of a
   * function. The last two make `wait` default to 0. Default `'throw'`.
   */
  onBusy?: 'throw' | 'skip' | ((this: any, ...args: any[]) => unknown);
  /** Returns the signal that cancels the wait, such as that of the request. It has no effect once the lock is held. */
  signal?: (this: any, ...args: any[]) => AbortSignal | undefined;
}

/**
 * Runs the method under a distributed lock, held until its Promise settles or its Observable ends. Inside a
 * transaction, the lock is held until that ends.
 *
 * @param keys A template such as `'order:<id>'`, `'user:<dto.user.id>'` or `'order:<0>'`; an array of templates,
 * locked all or nothing; or a function from the method's arguments to a key or keys.
 *
 * @example
 * ```ts
 * \@Locked('order:<id>', { wait: 2_000 })
 * async pay(id: string) {}
 * ```
 */
export function Locked<
  const Keys extends KeySource,
  OnBusy extends 'throw' | 'skip' | undefined = 'throw',
  Args extends unknown[] = any[],
  const Instead = never,
>(
  keys: Keys,
  options?: Omit<LockedMethodOptions, 'onBusy'> & { onBusy?: OnBusy | ((this: any, ...args: Args) => Instead) },
): LockDecorator<Keys, [OnBusy] extends ['skip'] ? true : false, Args, Instead> {
  return createMethodDecorator('@Locked', (decorated) => {
    const { target, property, body, kind, name, callSite } = decorated;
    validateCallOptions(options, DECORATOR_RULES, callSite);
    const { signal, ...others } = (options ?? {}) as LockedMethodOptions;
    const method: LockedMethod = {
      ...decorated,
      options: Object.freeze({ ...others, name: options?.name ?? (typeof keys === 'function' ? name : String(keys)) }),
      resolveKeys: compileKeys(keys, () => getParameters(target, property, body), callSite),
      signal,
    };
    declareKeys(target, keys, callSite);
    return (manager, self, args) => manager.run(kind, new MethodRequest(method, self, args));
  });
}
