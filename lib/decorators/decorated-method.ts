import { Logger } from '@nestjs/common';
import { isObservable } from 'rxjs';
import type { LockManager } from '../core/manager/lock-manager.js';
import type { ResultKind } from '../core/contract/lock-request.js';
import { createCallResult } from '../core/manager/call-result.js';
import { LockUsageError } from '../errors.js';
import { deduplicateLog } from '../util/deduplicate-log.js';
import { makeBindable, getManager } from './binding.js';

type Method = (this: unknown, ...args: unknown[]) => unknown;

/** For calls that have no app, and so no reporter. */
const warn = deduplicateLog((message) => new Logger('LockModule').warn(message));

/** A method under a decorator, checked to be one that a lock can cover. */
export interface DecoratedMethod {
  readonly target: object;
  readonly property: string | symbol;
  readonly body: Method;
  readonly kind: ResultKind;
  /** `Orders.pay` */
  readonly name: string;
  /** `@Locked on Orders.pay` */
  readonly callSite: string;
}

/** Runs one call of a decorated method through the manager of its instance. */
export type Delegate = (manager: LockManager, self: unknown, args: unknown[]) => unknown;

/** Builds a decorator that replaces a method with what `prepare` returns, when the class is defined. */
export function createMethodDecorator(
  decorator: string,
  prepare: (method: DecoratedMethod) => Delegate,
): MethodDecorator {
  return (target, property, descriptor: PropertyDescriptor) => {
    const method = inspectMethod(decorator, target, property, descriptor);
    descriptor.value = createWrapper(method, prepare(method));
    makeBindable(target);
    // Whoever applies a decorator by hand may forget this step, and the method would then run unlocked.
    Object.defineProperty(target, property, descriptor);
    return descriptor;
  };
}

function inspectMethod(
  decorator: string,
  target: object,
  property: string | symbol | DecoratorContext | undefined,
  descriptor: PropertyDescriptor | undefined,
): DecoratedMethod {
  if (typeof property === 'object') {
    throw new LockUsageError(
      `${decorator} on ${String(property.name)} was compiled as a standard decorator. ` +
        'Set "experimentalDecorators": true in tsconfig.json, as Nest requires.',
    );
  }

  const className = (typeof target === 'function' ? target : target.constructor)?.name || '(anonymous)';
  const name = property === undefined ? className : `${className}.${String(property)}`;
  const callSite = `${decorator} on ${name}`;
  if (property === undefined || typeof descriptor?.value !== 'function') {
    throw new LockUsageError(
      `${callSite}: only a method can be decorated, not a class, property, accessor or parameter. ` +
        'Move the work into an async method.',
    );
  }

  const body = descriptor.value as Method;
  if (getFunctionTag(body)?.endsWith('GeneratorFunction')) {
    throw new LockUsageError(
      `${callSite}: a generator runs after its call has returned, so no lock would cover it. ` +
        'Return an Observable, or iterate inside an async method.',
    );
  }
  return { target, property, body, name, callSite, kind: getResultKind(target, property, body) };
}

function getResultKind(target: object, property: string | symbol, body: Method): ResultKind {
  const declared = Reflect.getOwnMetadata('design:returntype', target, property) as { prototype?: unknown } | undefined;
  if (isObservable(declared?.prototype)) return 'observable';
  return declared === Promise || getFunctionTag(body) === 'AsyncFunction' ? 'promise' : 'unknown';
}

/** Unlike `util.types`, the tag shows through a Proxy. */
function getFunctionTag(body: Method): string | undefined {
  return Reflect.get(body, Symbol.toStringTag) as string | undefined;
}

function createWrapper({ body, kind, callSite }: DecoratedMethod, delegate: Delegate): Method {
  const wrapper: Method = function (...args) {
    const manager = getManager(this);
    if (typeof manager !== 'string') return delegate(manager, this, args);
    const error = new LockUsageError(`${callSite} did not run: ${manager}`);
    warn(error.details);
    return createCallResult(kind, () => Promise.reject(error));
  };

  // Routes, guards and crons that were declared below the decorator are metadata on the function itself.
  for (const key of Reflect.getMetadataKeys(body)) Reflect.defineMetadata(key, Reflect.getMetadata(key, body), wrapper);
  // Copied as descriptors, because an assignment fails for a read-only property such as `name`.
  for (const key of Reflect.ownKeys(body)) {
    const descriptor = Reflect.getOwnPropertyDescriptor(body, key);
    if (descriptor?.enumerable) Reflect.defineProperty(wrapper, key, { ...descriptor, configurable: true });
  }
  Object.defineProperties(wrapper, { name: { value: body.name }, length: { value: body.length } });
  // An async method still looks like one to the decorators above.
  Reflect.setPrototypeOf(wrapper, Reflect.getPrototypeOf(body));
  return wrapper;
}
