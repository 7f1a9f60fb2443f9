import { runInRootContext } from './root-context.js';

/** Limits the tasks per event loop iteration, so that I/O is processed between batches. */
const MAX_TASKS_PER_ITERATION = 1_000;

/** A timer that fires this late indicates that the process was stalled. */
const STALL_THRESHOLD_MS = 50;

/** A callback that `TimerQueue` runs at a scheduled time. All times are values of `performance.now()`. */
export interface Task {
  /** The task's index in the heap, or -1 while it is not scheduled. */
  heapIndex: number;
  onDue(now: number, dueTime: number): void;
}

/** A task that calls a function. */
export class CallbackTask implements Task {
  heapIndex = -1;

  constructor(readonly onDue: () => void) {}
}

/** Multiplexes all leases, waits and store timeouts onto one timer, using a binary heap with removal by index. */
export class TimerQueue {
  private readonly tasks: Task[] = [];
  /** The due time of the task at the same index. A separate array keeps the numbers unboxed. */
  private readonly dueTimes: number[] = [];
  private readonly extendedTasks = new WeakSet<Task>();
  private timer?: NodeJS.Timeout;
  private timerDueTime = Infinity;

  /** Schedules or reschedules `task`. A `dueTime` of `Infinity` cancels it. */
  schedule(task: Task, dueTime: number): void {
    if (dueTime === Infinity) return this.cancel(task);
    let index = task.heapIndex;
    if (index < 0) {
      index = this.tasks.push(task) - 1;
      this.dueTimes.push(dueTime);
    }
    this.siftEntry(task, dueTime, index);
    if (dueTime < this.timerDueTime) this.setTimer(dueTime);
  }

  /** Unschedules `task` if it is scheduled. */
  cancel(task: Task): void {
    const index = task.heapIndex;
    if (index < 0) return;
    const lastTask = this.tasks.pop() as Task;
    const lastDueTime = this.dueTimes.pop() as number;
    if (lastTask !== task) this.siftEntry(lastTask, lastDueTime, index);
    task.heapIndex = -1;
    if (this.tasks.length === 0) this.setTimer(Infinity);
  }

  /**
   * Reschedules a timeout once if it fired late. Timers run before sockets are read, so after a stall the awaited
   * response may already be buffered.
   *
   * @returns True if `task` was rescheduled.
   */
  extendAfterStall(task: Task, now: number, dueTime: number): boolean {
    if (now - dueTime <= STALL_THRESHOLD_MS || this.extendedTasks.has(task)) return false;
    this.extendedTasks.add(task);
    this.schedule(task, now + STALL_THRESHOLD_MS);
    return true;
  }

  /** Settles like `operation`, or resolves to `undefined` after `timeoutMs`. */
  waitAtMost<T>(timeoutMs: number, operation: Promise<T>): Promise<T | undefined> {
    const { promise, resolve, reject } = Promise.withResolvers<T | undefined>();
    const timeout = new CallbackTask(() => resolve(undefined));
    this.schedule(timeout, performance.now() + timeoutMs);
    operation.finally(() => this.cancel(timeout)).then(resolve, reject);
    return promise;
  }

  /** Resolves after `delayMs`, or as soon as `signal` aborts. */
  sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const task = new CallbackTask(() => {
      this.cancel(task);
      signal?.removeEventListener('abort', task.onDue);
      resolve();
    });
    this.schedule(task, performance.now() + delayMs);
    if (signal?.aborted) task.onDue();
    else signal?.addEventListener('abort', task.onDue);
    return promise;
  }

  /** Runs every scheduled task now, regardless of its due time. */
  flush(): void {
    const now = performance.now();
    for (const task of [...this.tasks]) if (task.heapIndex >= 0) this.runTask(task, now);
  }

  private runTask(task: Task, now: number): void {
    const dueTime = this.dueTimes[task.heapIndex];
    this.cancel(task);
    task.onDue(now, dueTime);
  }

  private setTimer(dueTime: number): void {
    clearTimeout(this.timer);
    this.timerDueTime = dueTime;
    if (dueTime === Infinity) return;
    const delayMs = Math.max(1, Math.ceil(dueTime - performance.now()));
    this.timer = runInRootContext(() => setTimeout(this.runDueTasks, delayMs));
  }

  private readonly runDueTasks = (): void => {
    const now = performance.now();
    try {
      for (let count = 0; count < MAX_TASKS_PER_ITERATION && this.dueTimes[0] <= now; count++) {
        this.runTask(this.tasks[0], now);
      }
    } finally {
      // A task that throws must not stop the queue.
      this.setTimer(this.dueTimes[0] ?? Infinity);
    }
  };

  /** Moves `task` from `index`, which is vacant or its own, to its position in the heap. */
  private siftEntry(task: Task, dueTime: number, index: number): void {
    const { dueTimes } = this;
    for (let parent = (index - 1) >> 1; index > 0 && dueTimes[parent] > dueTime; parent = (index - 1) >> 1) {
      this.setEntry(this.tasks[parent], dueTimes[parent], index);
      index = parent;
    }
    for (let child = 2 * index + 1; child < dueTimes.length; child = 2 * index + 1) {
      if (child + 1 < dueTimes.length && dueTimes[child + 1] < dueTimes[child]) child++;
      if (dueTimes[child] >= dueTime) break;
      this.setEntry(this.tasks[child], dueTimes[child], index);
      index = child;
    }
    this.setEntry(task, dueTime, index);
  }

  private setEntry(task: Task, dueTime: number, index: number): void {
    this.tasks[index] = task;
    this.dueTimes[index] = dueTime;
    task.heapIndex = index;
  }
}
