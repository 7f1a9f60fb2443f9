import { AsyncLocalStorage } from 'node:async_hooks';

/** Stores the innermost `Section`. It is declared here so that layers below `Section` can clear it. */
export const sectionStorage = new AsyncLocalStorage<object | undefined>();

/** Stores the `ContextHints`, which a call passes to its caller with `enterWith`. */
export const hintStorage = new AsyncLocalStorage<object | undefined>();

/** Runs `callback` in the caller's async context, but outside every section. */
export function runOutsideSections<T>(callback: () => T): T {
  return sectionStorage.run(undefined, () => hintStorage.run(undefined, callback));
}

/** False if the async context has never been in a section, and has no hints. */
export function hasLockContext(): boolean {
  return sectionStorage.getStore() !== undefined || hintStorage.getStore() !== undefined;
}

/** Binds `callback` to the caller's section and hints. Other stores, such as a tracer's, are not changed. */
export function bindLockContext<This, Args extends unknown[], Result>(
  callback: (this: This, ...args: Args) => Result,
): (this: This, ...args: Args) => Result {
  const section = sectionStorage.getStore();
  const hints = hintStorage.getStore();
  return function (this: This, ...args: Args): Result {
    if (sectionStorage.getStore() === section && hintStorage.getStore() === hints) return callback.apply(this, args);
    return sectionStorage.run(section, () => hintStorage.run(hints, () => callback.apply(this, args)));
  };
}
