import { type LockOptions, SCHEDULER_RULES } from '../core/contract/options.js';
import { LockUsageError } from '../errors.js';
import { validateOptions } from '../util/option-rules.js';
import { getJobName, JOB_METHODS } from './declared-methods.js';
import { createMethodDecorator } from './decorated-method.js';
import type { LockDecorator } from './method-types.js';

/** Options of `@SchedulerLock`. They apply to the lock that prevents an overlap. */
export type SchedulerLockOptions = Pick<LockOptions, 'ttl' | 'maxHold' | 'fence'>;

/**
 * Runs each tick of the method's `@Cron` or `@Interval` on one instance. A tick is skipped while the previous run lasts.
 * A direct call is no tick: it runs unless a run is in progress, and then gives `undefined`.
 *
 * @param name Identifies the job on all instances. Default: the names of the class and the method.
 *
 * @example
 * ```ts
 * \@Cron('0 * * * *')
 * \@SchedulerLock()
 * async sendReports() {}
 * ```
 */
export function SchedulerLock(name?: string, options?: SchedulerLockOptions): LockDecorator<never, true> {
  return createMethodDecorator('@SchedulerLock', ({ target, property, body, kind, callSite }) => {
    if (name !== undefined && (typeof name !== 'string' || name === '')) {
      throw new LockUsageError(
        `${callSite}: the first argument must be a non-empty name, such as 'reports', or undefined.`,
      );
    }
    validateOptions(options, SCHEDULER_RULES, callSite);
    const method = { target, property, name };
    JOB_METHODS.add(method);

    return (manager, self, args) => {
      const jobName = getJobName(method, self as object);
      const runFallback = (): void =>
        manager.runtime.reporter.log(
          'debug',
          `Skipped a run of ${JSON.stringify(jobName)}, because the previous one has not ended.`,
        );
      return manager.run(kind, {
        callSite,
        options: { ...options, name: jobName, onBusy: runFallback },
        getKeys: () => `scheduler:${jobName}`,
        runBody: () => body.apply(self, args),
      });
    };
  });
}
