import type { ModulesContainer } from '@nestjs/core';
import { getManager, isBindable } from '../decorators/binding.js';
import { getJobName, JOB_METHODS, LEADER_METHODS } from '../decorators/declared-methods.js';
import { interceptMethod, type Method } from '../transactions/intercept.js';
import { createCronCallback } from './cron-ticks.js';
import { createAlignedTimer } from './interval-ticks.js';
import { TickRunner } from './tick-runner.js';

/** The method that `@nestjs/schedule` is registering, which it does synchronously. */
let currentMethod: { instance: object; property: string } | undefined;

/** The methods of each instance that a scheduler has registered and enabled. */
const scheduledPropertiesByInstance = new WeakMap<object, Set<string | symbol>>();

/** True if the scheduler of the app runs the method. Call it after `onModuleInit`. */
export function isScheduled(instance: object, property: string | symbol): boolean {
  return scheduledPropertiesByInstance.get(instance)?.has(property) ?? false;
}

/**
 * Makes the app's `@nestjs/schedule`, if it has one, run the ticks of decorated methods through a `TickRunner`.
 *
 * @throws {TypeError} If that package lacks a method.
 */
export function installSchedulerHooks(modules: ModulesContainer): void {
  for (const { providers } of modules.values()) {
    for (const { metatype } of providers.values()) {
      const prototype = (metatype as { prototype?: object } | null)?.prototype ?? {};
      if (metatype?.name === 'ScheduleExplorer' || 'warnForNonStaticProviders' in prototype) {
        interceptMethod(prototype, 'lookupSchedulers', recordCurrentMethod);
      } else if (metatype?.name === 'SchedulerOrchestrator' || 'mountCron' in prototype) {
        interceptMethod(prototype, 'addCron', addCron);
        interceptMethod(prototype, 'addInterval', addInterval);
      }
    }
  }
}

function recordCurrentMethod(proceed: Method, args: unknown[]): unknown {
  currentMethod = { instance: args[0] as object, property: args[1] as string };
  try {
    return proceed(...args);
  } finally {
    currentMethod = undefined;
  }
}

function addCron(proceed: Method, args: unknown[]): unknown {
  const [callback, options] = args as [Method, { disabled?: boolean }];
  const runner = registerCurrentMethod(!options.disabled);
  if (!runner) return proceed(...args);
  const run = (tick: number | undefined, callbackArgs: unknown[]): unknown =>
    tick === undefined ? callback(...callbackArgs) : runner.run(tick, () => callback(...callbackArgs));
  return proceed(...args.with(0, createCronCallback(run)));
}

function addInterval(proceed: Method, args: unknown[]): unknown {
  const [callback, intervalMs, ...rest] = args as [Method, number];
  const runner = registerCurrentMethod(true);
  if (!runner) return proceed(...args);
  // Like `setInterval`, this accepts a number from the environment, and treats an invalid one as 1.
  return proceed(
    ...createAlignedTimer(Math.max(Number(intervalMs) || 1, 1), (tick) => runner.run(tick, callback)),
    ...rest,
  );
}

/** Returns a runner if the method that is being registered has `@SchedulerLock` or `@OnLeader`. */
function registerCurrentMethod(isEnabled: boolean): TickRunner | undefined {
  if (!currentMethod || !isBindable(currentMethod.instance)) return undefined;
  const { instance, property } = currentMethod;
  const job = JOB_METHODS.getMethods(instance).find((method) => method.property === property);
  const leaderMethod = LEADER_METHODS.getMethods(instance).find((method) => method.property === property);
  const manager = getManager(instance);
  // Without a manager, the method itself fails with the cause.
  if (!(job ?? leaderMethod) || typeof manager === 'string') return undefined;
  if (isEnabled) scheduledPropertiesByInstance.getOrInsert(instance, new Set()).add(property);
  return new TickRunner(
    manager,
    getJobName(job ?? { target: instance, property, name: undefined }, instance),
    leaderMethod,
  );
}
