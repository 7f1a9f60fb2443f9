import { runInScope, type Scope } from './scope.js';
import { assertContextHeld } from './section.js';

/** Wraps the callback of a transaction so that it rejects, and the transaction rolls back, if a lock is lost. */
export type CallbackGuard = <This, Args extends unknown[], Result>(
  callback: (this: This, ...args: Args) => Result,
) => (this: This, ...args: Args) => Promise<Awaited<Result>>;

/**
 * Runs a library's transaction in a scope.
 *
 * @param begin Starts the transaction, with the user's callback wrapped by `guard`.
 */
export function runTransactionInScope<T>(begin: (guard: CallbackGuard, scope: Scope) => PromiseLike<T>): Promise<T> {
  return runInScope((scope) => awaitTransaction(scope, begin)) as Promise<T>;
}

/**
 * Many libraries hide that they await the callback, so the calls in it could not re-enter. This function therefore
 * awaits each attempt itself, and passes the library a separate promise.
 */
async function awaitTransaction(
  scope: Scope,
  begin: (guard: CallbackGuard, scope: Scope) => PromiseLike<unknown>,
): Promise<unknown> {
  const newAttempts: Promise<void>[] = [];
  let attemptCount = 0;
  let hasEnded = false;
  let notifyChange = (): void => {};

  const runAttempt = async (work: () => unknown): Promise<unknown> => {
    // The library has rolled back the previous attempt.
    if (attemptCount++ > 0) await scope.moveLocksToParent();
    const result = await scope.run(work);
    scope.run(assertContextHeld);
    return result;
  };
  const guard: CallbackGuard = <This, Args extends unknown[], Result>(
    callback: (this: This, ...args: Args) => Result,
  ) =>
    function (this: This, ...args: Args): Promise<Awaited<Result>> {
      const { promise, resolve, reject } = Promise.withResolvers<unknown>();
      // V8 would follow a bare `resolve` to the library's promise.
      newAttempts.push(runAttempt(() => callback.apply(this, args)).then((result) => resolve(result), reject));
      notifyChange();
      return promise as Promise<Awaited<Result>>;
    };

  const awaitAttempts = async (): Promise<void> => {
    while (!hasEnded) {
      const changed = new Promise<void>((resolve) => (notifyChange = resolve));
      await (newAttempts.length > 0 ? Promise.race([...newAttempts.splice(0), changed]) : changed);
    }
  };
  const transaction = Promise.resolve(begin(guard, scope)).finally(() => {
    hasEnded = true;
    notifyChange();
  });
  // Awaiting the transaction too lets the library's own hooks, such as `afterCommit`, re-enter.
  const [result] = await Promise.all([transaction, awaitAttempts()]);
  return result;
}
