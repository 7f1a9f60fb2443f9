/*
 * A test can advance fake timers without awaiting. No promise reaction runs meanwhile, so an operation that returned a
 * native promise would time out. These thenables call their consumer directly, and `operation` starts with `then`.
 */

/** Runs `operation` synchronously. */
export function runImmediately<T>(operation: () => T): PromiseLike<T> {
  return createThenable(operation, (run) => run());
}

/** Runs `operation` in the next microtask, or from a zero-delay timer if that fires first. Calls keep their order. */
export function runDeferred<T>(operation: () => T): PromiseLike<T> {
  return createThenable(operation, (run) => {
    let isPending = true;
    const runOnce = (): void => {
      clearTimeout(timer);
      if (!isPending) return;
      isPending = false;
      run();
    };
    const timer = setTimeout(runOnce, 0);
    // Fake timers can replace `queueMicrotask`, but not a promise reaction.
    void Promise.resolve().then(runOnce);
  });
}

function createThenable<T>(operation: () => T, schedule: (run: () => void) => void): PromiseLike<T> {
  return {
    then: <Result>(onResult?: ((value: T) => Result | PromiseLike<Result>) | null) =>
      new Promise<Result>((resolve) => schedule(() => resolve(onResult?.(operation()) as Result))),
  };
}
