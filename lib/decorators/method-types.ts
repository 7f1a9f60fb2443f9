/* eslint-disable @typescript-eslint/no-explicit-any -- only `any` lets every method match */
import type { Observable } from 'rxjs';
import type { KeyProblems } from '../keys/key-types.js';

/**
 * A method decorator that the compiler refuses where it cannot work: on a synchronous method, with `Keys` that do
 * not fit the arguments, with a fallback from `Args` to `Instead` that does not fit the method or, if it `Skips` calls, on a method
 * whose result cannot be `undefined`.
 */
export interface LockDecorator<
  Keys = never,
  Skips extends boolean = false,
  Args extends unknown[] = any[],
  FallbackResult = never,
> {
  <Method extends (...args: any[]) => unknown>(
    target: object,
    property: string | symbol,
    descriptor: TypedPropertyDescriptor<Method> &
      CompileError<
        | KeyProblems<Keys, Parameters<Method>>
        | ResultProblems<ReturnType<Method>, Skips>
        | FallbackProblems<Args, FallbackResult, Method>
      >,
  ): void;
  /** Never matches a use. Being overloaded is what lets the type pass as a `MethodDecorator`, as in `applyDecorators`. */
  (target: never, property: never, descriptor: never, unused: never): void;
}

/** Asks the descriptor for a property that it lacks, so that the compiler's message spells out the problem. */
type CompileError<Problems extends string> = [Problems] extends [never] ? unknown : Record<Problems, never>;

type ResultProblems<Result, Skips> = 0 extends 1 & Result
  ? never
  : Result extends PromiseLike<infer Value> | Observable<infer Value>
    ? SkipProblems<Value, Skips>
    : 'the method must be async, or return a Promise or an Observable';

type SkipProblems<Value, Skips> = Skips extends true
  ? undefined extends Value
    ? never
    : 'a skipped call gives undefined, so the result type must admit undefined'
  : never;

type FallbackProblems<Args extends unknown[], FallbackResult, Method extends (...args: any[]) => unknown> =
  | (((...args: Args) => void) extends (...args: Parameters<Method>) => void
      ? never
      : "the parameters of onBusy must fit the method's arguments")
  // Options of the type `LockedOptions` do not say what their fallback gives.
  | (unknown extends FallbackResult
      ? never
      : [UnwrappedResult<FallbackResult, ReturnType<Method>>] extends [
            OrReadonly<UnwrappedResult<ReturnType<Method>, ReturnType<Method>>>,
          ]
        ? never
        : "the result of onBusy must fit the method's result");

/** A fallback's literals are inferred as constants, so that `'busy'` stays `'busy'`. That makes its arrays read-only. */
type OrReadonly<Value> = Value extends (...args: any[]) => unknown
  ? Value
  : Value extends object
    ? Value | { readonly [Key in keyof Value]: OrReadonly<Value[Key]> }
    : Value;

/** What a caller gets out of `Given`, from a method that returns `Result`. */
type UnwrappedResult<Given, Result> = [Result] extends [Observable<unknown>]
  ? Awaited<Given> extends infer Settled
    ? Settled extends Observable<infer Value>
      ? Value
      : Settled
    : never
  : Awaited<Given>;
