import { Observable, type Observer, type OperatorFunction, Subscriber, type Subscription } from 'rxjs';

type Listener<T> = Partial<Observer<T>> | ((value: T) => void) | null;

/** Passes the errors of its subscribers to `onError`. RxJS would rethrow them from a timer and end the process. */
export class GuardedObservable<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly onError: (error: unknown) => void,
  ) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override pipe(...operators: OperatorFunction<never, unknown>[]): Observable<never> {
    return new GuardedObservable(super.pipe(...(operators as [])) as Observable<never>, this.onError);
  }

  override subscribe(
    listener?: Listener<T>,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's subscriber passes its errors downstream, to the guard around the pipe.
    if (listener instanceof Subscriber) return super.subscribe(listener as Subscriber<T>);
    const observer = listener && typeof listener === 'object' ? listener : { next: listener, error, complete };
    return super.subscribe({
      next: (value) => this.callListener(() => observer.next?.(value)),
      error: (cause) => this.callListener(() => (observer.error ? observer.error(cause) : this.onError(cause))),
      complete: () => this.callListener(() => observer.complete?.()),
    });
  }

  private callListener(listener: () => unknown): void {
    Promise.try(listener).catch(this.onError);
  }
}
