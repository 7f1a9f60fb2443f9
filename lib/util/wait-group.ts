/** Counts pending operations, so that shutdown can wait for all of them. */
export class WaitGroup {
  private count = 0;
  private idle?: PromiseWithResolvers<void>;

  increment(): void {
    this.count++;
  }

  decrement(): void {
    if (--this.count > 0 || !this.idle) return;
    this.idle.resolve();
    this.idle = undefined;
  }

  /** Counts `operation` as pending until it settles. */
  async track<T>(operation: Promise<T>): Promise<T> {
    this.increment();
    try {
      return await operation;
    } finally {
      this.decrement();
    }
  }

  /** Resolves when the count is zero. */
  waitUntilIdle(): Promise<void> {
    return this.count === 0 ? Promise.resolve() : (this.idle ??= Promise.withResolvers()).promise;
  }
}
