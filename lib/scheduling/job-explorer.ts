import { Inject, Injectable, type OnApplicationBootstrap, type OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { getJobName, hasSchedule, JOB_METHODS, LEADER_METHODS } from '../decorators/declared-methods.js';
import { InstanceBinder } from '../decorators/instance-binder.js';
import { LockUsageError } from '../errors.js';
import { installSchedulerHooks, isScheduled } from './scheduler-hooks.js';

/** Checks an app's `@SchedulerLock` methods, and joins the elections of its `@OnLeader` methods. */
@Injectable()
export class JobExplorer implements OnModuleInit, OnApplicationBootstrap {
  /** Set if the app's `@nestjs/schedule` is not supported, which matters only if the app has such methods. */
  private readonly hookError: unknown;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(InstanceBinder) private readonly binder: InstanceBinder,
  ) {
    try {
      installSchedulerHooks(modules);
    } catch (error) {
      this.hookError = error;
    }
  }

  /** @throws {LockUsageError} For a job without a schedule, or two jobs with one name. */
  onModuleInit(): void {
    const labelsByName = new Map<string, string>();
    for (const instance of this.binder.getLockingInstances()) {
      for (const method of JOB_METHODS.getMethods(instance)) {
        const label = `@SchedulerLock on ${instance.constructor.name}.${String(method.property)}`;
        const name = getJobName(method, instance);
        if (!hasSchedule(instance, method.property)) {
          throw new LockUsageError(`${label}: the method has no schedule. Add @Cron or @Interval, or use @Locked.`);
        }
        if (labelsByName.has(name)) {
          throw new LockUsageError(
            `${label} and ${labelsByName.get(name)} both have the name ${JSON.stringify(name)}, so only one would run. ` +
              'Give each a name of its own, and provide each class in only one module.',
          );
        }
        labelsByName.set(name, label);
        this.assertHooksInstalled();
      }
    }
  }

  /** An app does not lead a name if one of its methods has a schedule that this app does not run. */
  onApplicationBootstrap(): void {
    const { election } = this.binder.manager;
    const methods = [...this.binder.getLockingInstances()].flatMap((instance) =>
      LEADER_METHODS.getMethods(instance).map((method) => ({ ...method, instance })),
    );
    for (const [name, namedMethods] of Map.groupBy(methods, (method) => method.name)) {
      const scheduledMethods = namedMethods.filter(({ instance, property }) => hasSchedule(instance, property));
      if (scheduledMethods.length > 0) this.assertHooksInstalled();
      const isEligible =
        scheduledMethods.length === 0 ||
        scheduledMethods.some(({ instance, property }) => isScheduled(instance, property));
      if (isEligible) election.join(name, namedMethods[0].options);
      else election.abstain(name);
    }
  }

  private assertHooksInstalled(): void {
    if (!this.hookError) return;
    throw new LockUsageError(
      `This release of @nestjs/schedule is not supported. ${(this.hookError as Error).message}.`,
    );
  }
}
