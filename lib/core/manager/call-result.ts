import { isObservable, observable, Observable, type Subscriber } from 'rxjs';
import type { HeldLock } from '../context/held-lock.js';
import { getCurrentSection, type Section } from '../context/section.js';
import type { ResultKind } from '../contract/lock-request.js';
import type { AwaitEvidence } from '../reentry/holder-finder.js';
import { findSubscribedSections } from '../reentry/subscription-chain.js';

/** Starts a locked call. */
export type StartCall = (subscription?: CallSubscription) => Promise<unknown>;

const NO_SECTIONS: readonly Section[] = [];

/** Connects a call to the subscriber of its result, which may subscribe after the call has started. */
export class CallSubscription implements AwaitEvidence {
  subscriber?: Subscriber<unknown>;
  /** The sections that wait for the call through the subscription. */
  awaitingSections = NO_SECTIONS;
  lock?: HeldLock;
  /** True once the call has subscribed `subscriber` to the body's Observable. */
  isRelayed = false;

  constructor(readonly start: StartCall) {}

  getAwaitingSections(): readonly Section[] {
    return this.awaitingSections;
  }
}

/** Starts a call, and returns its result in the form that `kind` requires. */
export function createCallResult(kind: ResultKind, start: StartCall): unknown {
  if (kind === 'observable') return createColdObservable(start);
  if (kind === 'promise' && !getCurrentSection()) return start();
  const subscription = new CallSubscription(start);
  const outcome = start(subscription);
  // The type of an unknown result is known only after the body has run, which must wait for the lock.
  return kind === 'promise' ? addObservableInterop(outcome, subscription) : addObservableMethods(outcome, subscription);
}

/** Starts a new call for each subscriber. */
export function createColdObservable(start: StartCall): Observable<unknown> {
  return new Observable((subscriber) => {
    const subscription = new CallSubscription(start);
    attachSubscriber(subscription, subscriber, true);
    forwardOutcome(start(subscription), subscriber, subscription);
  });
}

/** @param isCancellable False if RxJS converts the result as a promise, which unsubscribing does not cancel. */
function attachSubscriber(
  subscription: CallSubscription,
  subscriber: Subscriber<unknown>,
  isCancellable: boolean,
): void {
  subscription.subscriber = subscriber;
  subscription.awaitingSections = getCurrentSection() || !isCancellable ? findSubscribedSections(subscriber) : [];
  if (isCancellable) subscriber.add(() => subscription.lock?.cancel());
}

/** Passes the outcome of a call to `subscriber`, unless the call has relayed its Observable already. */
function forwardOutcome(
  outcome: Promise<unknown>,
  subscriber: Subscriber<unknown>,
  subscription?: CallSubscription,
): void {
  outcome.then(
    (result) => {
      if (subscription?.isRelayed) return;
      if (isObservable(result)) return void result.subscribe(subscriber);
      subscriber.next(result);
      subscriber.complete();
    },
    (error) => subscriber.error(error),
  );
}

/** Detects when RxJS converts `outcome`, so that the call can re-enter a section whose Observable waits for it. */
function addObservableInterop(outcome: Promise<unknown>, subscription: CallSubscription): Promise<unknown> {
  const convert = (): Observable<unknown> =>
    new Observable((subscriber) => {
      subscription.awaitingSections = [...subscription.awaitingSections, ...findSubscribedSections(subscriber)];
      outcome.then(
        (result) => {
          subscriber.next(result);
          subscriber.complete();
        },
        (error) => subscriber.error(error),
      );
    });
  return Object.assign(outcome, { [observable]: convert });
}

const SUBSCRIPTION = Symbol('call subscription');

/** A promise that also works as an Observable. */
interface ObservablePromise extends Promise<unknown> {
  [SUBSCRIPTION]: CallSubscription;
}

function convertToObservable(outcome: ObservablePromise, isCancellable: boolean): Observable<unknown> {
  const subscription = outcome[SUBSCRIPTION];
  outcome.catch(() => {});
  return new Observable((subscriber) => {
    if (subscription.subscriber && isCancellable) return createColdObservable(subscription.start).subscribe(subscriber);
    if (subscription.subscriber) return forwardOutcome(outcome, subscriber);
    attachSubscriber(subscription, subscriber, isCancellable);
    forwardOutcome(outcome, subscriber, subscription);
  });
}

function delegateToObservable(method: 'subscribe' | 'pipe' | 'lift' | 'forEach') {
  return function (this: ObservablePromise, ...args: unknown[]): unknown {
    return (convertToObservable(this, true) as Record<typeof method, (...args: unknown[]) => unknown>)[method](...args);
  };
}

/** Not a subclass, because `await` would wrap its instances in another promise and so end the async stack trace. */
const OBSERVABLE_PROMISE_PROTOTYPE = {
  __proto__: Promise.prototype,
  subscribe: delegateToObservable('subscribe'),
  pipe: delegateToObservable('pipe'),
  lift: delegateToObservable('lift'),
  forEach: delegateToObservable('forEach'),
  [observable](this: ObservablePromise): Observable<unknown> {
    return convertToObservable(this, false);
  },
  /** A tracing wrapper treats the result as a promise, and returns `result.then(...)` instead of it. */
  then(this: ObservablePromise, ...handlers: Parameters<Promise<unknown>['then']>): Promise<unknown> {
    return addObservableMethods(Promise.prototype.then.apply(this, handlers), this[SUBSCRIPTION]);
  },
};

function addObservableMethods(promise: Promise<unknown>, subscription: CallSubscription): Promise<unknown> {
  const outcome = Object.setPrototypeOf(promise, OBSERVABLE_PROMISE_PROTOTYPE) as ObservablePromise;
  outcome[SUBSCRIPTION] = subscription;
  return outcome;
}
