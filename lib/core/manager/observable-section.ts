import { Observable, type Subscriber } from 'rxjs';
import { CallbackTask } from '../../util/timer-queue.js';
import { createUnsubscribeReason, type HeldLock } from '../context/held-lock.js';
import { endLock } from '../context/scope.js';
import type { Section } from '../context/section.js';
import { findSubscribedSections, subscribeInSection } from '../reentry/subscription-chain.js';
import { type CallSubscription, createColdObservable, type StartCall } from './call-result.js';

/**
 * Keeps `section` running until `source`, the result of its body, terminates.
 *
 * @param restart Starts the call again, for each subscriber after the first.
 * @returns The result of the call.
 */
export function runObservableSection(
  source: Observable<unknown>,
  section: Section,
  lock: HeldLock,
  subscription: CallSubscription | undefined,
  restart: StartCall,
): Observable<unknown> {
  if (subscription?.subscriber) {
    subscription.isRelayed = true;
    section.awaitingSections = subscription.awaitingSections;
    relayUnderLock(source, section, lock, subscription.subscriber);
    return createColdObservable(restart);
  }

  // There is no subscriber yet, but the work may have started. So the lock is kept for the first one, for one `ttl`.
  const { timers } = lock.runtime;
  let hasSubscriber = false;
  const subscribeTimeout = new CallbackTask(() => void endSection(section, lock));
  timers.schedule(subscribeTimeout, performance.now() + lock.options.ttl);
  void lock.waitUntilEnded().then(() => {
    timers.cancel(subscribeTimeout);
    if (!hasSubscriber) subscribeTimeout.onDue();
  });
  return new Observable((subscriber) => {
    if (hasSubscriber || !(section.isRunning || lock.lossError)) {
      return createColdObservable(restart).subscribe(subscriber);
    }
    hasSubscriber = true;
    timers.cancel(subscribeTimeout);
    if (lock.lossError) return void endSection(section, lock).then(() => subscriber.error(lock.lossError));
    section.awaitingSections = findSubscribedSections(subscriber);
    return relayUnderLock(source, section, lock, subscriber);
  });
}

/** Relays `source` to `subscriber`, and releases the lock before the terminal notification. */
function relayUnderLock(
  source: Observable<unknown>,
  section: Section,
  lock: HeldLock,
  subscriber: Subscriber<unknown>,
): void {
  const { timers } = lock.runtime;
  const teardownTimeout = new CallbackTask(() => finish(() => {}));
  let isFinished = false;
  let sourceSubscriber: Subscriber<unknown> | undefined;

  const finish = (notify: () => void): void => {
    isFinished = true;
    timers.cancel(teardownTimeout);
    sourceSubscriber?.unsubscribe();
    void endSection(section, lock).then(notify);
  };
  const fail = (result: unknown): void => subscriber.error(lock.createResultError(result));

  // Unsubscribing cannot stop a promise inside the source, so the source stays subscribed to show when its work ends.
  subscriber.add(() => {
    if (isFinished) return;
    lock.abortSignal(createUnsubscribeReason());
    if (isFinished) return;
    timers.schedule(teardownTimeout, performance.now() + lock.options.ttl);
    void lock.waitUntilEnded().then(() => isFinished || teardownTimeout.onDue());
  });

  new Observable((inner) => subscribeInSection(section, source, (sourceSubscriber = inner))).subscribe({
    next: (value) => {
      lock.checkValidity(performance.now());
      if (lock.lossError) finish(() => fail(value));
      else section.runInParent(() => subscriber.next(value));
    },
    error: (error) => finish(() => subscriber.error(error)),
    complete: () => finish(() => (lock.lossError ? fail(undefined) : subscriber.complete())),
  });
}

function endSection(section: Section, lock: HeldLock): Promise<void> {
  section.end();
  return endLock(lock);
}
