import type { LeadershipOptions } from '../core/contract/options.js';
import { findPropertyOwner } from '../keys/method-source.js';

/** A decorated method, and the name of its election or job. */
export interface DeclaredMethod {
  readonly target: object;
  readonly property: string | symbol;
  readonly name: string | undefined;
}

/** An `@OnLeader` method. */
export interface LeaderMethod extends DeclaredMethod {
  readonly name: string;
  readonly options?: LeadershipOptions;
}

/** The methods that have one decorator. They are recorded on the class, where no decorator above can hide them. */
class MethodRegistry<Method extends DeclaredMethod> {
  constructor(private readonly metadataKey: symbol) {}

  add(method: Method): void {
    Reflect.defineMetadata(this.metadataKey, [...this.read(method.target), method], method.target);
  }

  /** Leaves out overridden methods, whose work the instance never does. */
  getMethods(instance: object): Method[] {
    // Starts at the class, since a method that was bound in the constructor is not overridden.
    const start = typeof instance === 'function' ? instance : Reflect.getPrototypeOf(instance);
    return this.read(instance).filter(
      ({ target, property }) => target === instance || target === findPropertyOwner(start, property),
    );
  }

  private read(target: object): Method[] {
    return (Reflect.getMetadata(this.metadataKey, target) as Method[] | undefined) ?? [];
  }
}

/** The methods with `@OnLeader`. */
export const LEADER_METHODS = new MethodRegistry<LeaderMethod>(Symbol.for('nestjs-locked.leader-methods'));

/** The methods with `@SchedulerLock`. */
export const JOB_METHODS = new MethodRegistry<DeclaredMethod>(Symbol.for('nestjs-locked.job-methods'));

/** Returns the name of a job. By default it has the class of `instance`, so that subclasses do not share a job. */
export function getJobName({ name, property }: DeclaredMethod, instance: object): string {
  return name ?? `${instance.constructor.name}.${String(property)}`;
}

/** True if the method has `@Cron` or `@Interval`. */
export function hasSchedule(instance: object, property: string | symbol): boolean {
  const method = Reflect.get(instance, property) as object;
  return ['SCHEDULE_CRON_OPTIONS', 'SCHEDULE_INTERVAL_OPTIONS'].some((key) => Reflect.hasMetadata(key, method));
}
