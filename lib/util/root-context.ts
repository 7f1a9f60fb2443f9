import { AsyncResource } from 'node:async_hooks';

/** Created when the package loads, before any request exists. */
const rootResource = new AsyncResource('nestjs-locked');

/**
 * Runs `callback` outside the async context of every request. Timers and sockets keep the context in which they were
 * created, so a shared one would otherwise expose one request's values to the listeners, logs and spans of others.
 */
export function runInRootContext<T>(callback: () => T): T {
  return rootResource.runInAsyncScope(callback);
}
