import { addAbortListener } from 'node:events';

/** An operation did not complete within its timeout. */
export class TimeoutError extends Error {
  constructor(description: string, timeoutMs: number) {
    super(`${description} within ${timeoutMs} ms.`);
  }
}

/**
 * Settles like `operation`, unless `timeoutMs` elapses or `signal` aborts first.
 *
 * @param description Starts the message of the `TimeoutError`, such as "The server did not reply".
 */
export function withTimeout<T>(
  operation: Promise<T>,
  timeoutMs: number,
  description: string,
  signal?: AbortSignal,
): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  // After a blocked event loop, timers run before sockets are read. `setImmediate` lets a buffered reply win.
  const timer = setTimeout(() => setImmediate(reject, new TimeoutError(description, timeoutMs)), timeoutMs);
  if (signal?.aborted) reject(signal.reason);
  const abortListener = signal && addAbortListener(signal, () => reject(signal.reason));
  operation.then(resolve, reject);
  return promise.finally(() => {
    clearTimeout(timer);
    abortListener?.[Symbol.dispose]();
  });
}
