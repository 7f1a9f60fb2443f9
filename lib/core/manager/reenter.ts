import { types } from 'node:util';
import { isObservable, Observable } from 'rxjs';
import { LockUsageError } from '../../errors.js';
import type { HeldLock } from '../context/held-lock.js';
import { getCurrentSection, Section } from '../context/section.js';
import { subscribeInSection } from '../reentry/subscription-chain.js';
import { createCallResult } from './call-result.js';

/** Implements `LockHandle.reenter`: runs `work` in an additional section of `lock`. */
export function reenterLock(lock: HeldLock, work: () => unknown): unknown {
  if (typeof work !== 'function') {
    const error = new LockUsageError('reenter: the argument must be the function to run.');
    throw lock.runtime.reporter.reportError(error, lock);
  }
  try {
    lock.assertHeld();
  } catch (error) {
    if (types.isAsyncFunction(work)) return Promise.reject(error);
    throw error;
  }

  const section = new Section({}, getCurrentSection(), lock);
  let result: unknown;
  try {
    result = section.run(work);
  } finally {
    if (!(result instanceof Promise)) section.end();
  }
  if (!(result instanceof Promise)) return isObservable(result) ? subscribeUnderLock(result, lock) : result;
  const outcome = awaitSection(section, result);
  return isObservable(result) ? createCallResult('unknown', () => outcome) : outcome;
}

/** Awaits `work` so that the stack trace shows the marker of `section`, and then ends `section`. */
export function awaitSection(section: Section, work: Promise<unknown>): Promise<unknown> {
  return awaitWithMarker.call(section.marker, section, work);
}

async function awaitWithMarker(this: object, section: Section, work: Promise<unknown>): Promise<unknown> {
  try {
    return await work;
  } finally {
    section.end();
  }
}

/** Runs each subscription to `source` in a section of `lock`. */
function subscribeUnderLock(source: Observable<unknown>, lock: HeldLock): Observable<unknown> {
  return new Observable((subscriber) => {
    const section = new Section({}, getCurrentSection(), lock);
    subscriber.add(() => section.end());
    return new Observable((inner) => subscribeInSection(section, source, inner)).subscribe({
      next: (value) => section.runInParent(() => subscriber.next(value)),
      error: (error) => subscriber.error(error),
      complete: () => subscriber.complete(),
    });
  });
}
