import { addBeginHint } from '../../core/context/hints.js';
import type { Scope } from '../../core/context/scope.js';
import { runTransactionInScope } from '../../core/context/transaction-scope.js';
import { LockError } from '../../errors.js';
import type { Interceptor, Method } from '../intercept.js';

/** Runs a method that takes a transaction's callback in a scope. A call without a callback is left alone. */
export function runCallbackInScope(proceed: Method, args: unknown[], configureScope?: (scope: Scope) => void): unknown {
  const callbackIndex = args.findIndex((arg) => typeof arg === 'function');
  if (callbackIndex < 0) return proceed(...args);
  return runTransactionInScope((guard, scope) => {
    configureScope?.(scope);
    return proceed(...args.with(callbackIndex, guard(args[callbackIndex] as Method))) as PromiseLike<unknown>;
  });
}

/** For an async method of `packageName` that begins a transaction by hand: passes a hint to its caller. */
export function createBeginInterceptor(packageName: string): Interceptor<unknown> {
  return (proceed, args) => {
    const hint = addBeginHint(packageName);
    return (proceed(...args) as Promise<unknown>).finally(() => (hint.isPending = false));
  };
}

/** For an async method that wraps the driver's errors: rejects with a `LockError` itself. */
export function unwrapLockError(proceed: Method, args: unknown[]): Promise<unknown> {
  return (proceed(...args) as Promise<unknown>).catch((error: unknown) => {
    const { driverError, parent, cause } = Object(error) as Record<string, unknown>;
    throw [driverError, parent, cause].find((each) => each instanceof LockError) ?? error;
  });
}
