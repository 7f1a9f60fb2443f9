import type { TimerQueue } from '../../util/timer-queue.js';
import type { ResolvedSettings } from './options.js';
import type { Reporter } from './reporter.js';

/** The services that all layers of one app share. Two locks belong to the same app if they have the same runtime. */
export interface LockRuntime {
  readonly settings: ResolvedSettings;
  readonly timers: TimerQueue;
  readonly reporter: Reporter;
}
