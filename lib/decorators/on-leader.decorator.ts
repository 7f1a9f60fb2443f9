import { LEADERSHIP_RULES, type LeadershipOptions } from '../core/contract/options.js';
import { LockUsageError } from '../errors.js';
import { validateOptions } from '../util/option-rules.js';
import { LEADER_METHODS } from './declared-methods.js';
import { createMethodDecorator } from './decorated-method.js';
import type { LockDecorator } from './method-types.js';

/**
 * Runs the method only on the instance of the app that leads `name`; elsewhere a call gives `undefined`.
 * The app takes part in the election from bootstrap to shutdown, and `currentLock()` is the leader's lock.
 * With `@Cron` or `@Interval`, only an app that runs the schedule can lead, and no tick runs twice.
 *
 * @example
 * ```ts
 * \@Cron('0 * * * *')
 * \@OnLeader('reports')
 * async sendReports() {}
 * ```
 */
export function OnLeader(name: string, options?: LeadershipOptions): LockDecorator<never, true> {
  return createMethodDecorator('@OnLeader', ({ target, property, body, kind, callSite }) => {
    if (typeof name !== 'string' || name === '') {
      throw new LockUsageError(`${callSite}: the name must be a non-empty string, such as 'reports'.`);
    }
    validateOptions(options, LEADERSHIP_RULES, callSite);
    LEADER_METHODS.add({ target, property, name, options });

    return (manager, self, args) =>
      manager.run(
        kind,
        manager.election.createLeaderRequest(callSite, name, () => body.apply(self, args), options),
      );
  });
}
