import { bindLockContext } from '../util/async-context.js';

/** Any method of a database library. */
export type Method = (...args: unknown[]) => unknown;

/** Replaces a method. `proceed` calls that method on the same object. */
export type Interceptor<This = Record<string, unknown>> = (this: This, proceed: Method, args: unknown[]) => unknown;

/** The names of the methods that have been intercepted on each object. */
const interceptedNamesByOwner = new WeakMap<object, readonly string[]>();

/**
 * Intercepts a method, once, on each object in the prototype chain of `target` that defines it. That covers the forks
 * and copies which a library makes of its client. The method keeps its name, length and properties.
 *
 * @throws {TypeError} If `target` has no such method.
 */
export function interceptMethod<This = Record<string, unknown>>(
  target: object,
  name: string,
  interceptor: Interceptor<This>,
): void {
  const owners = getPrototypeChain(target).filter((each) => typeof getOwnValue(each, name) === 'function');
  if (owners.length === 0) throw new TypeError(`It has no method "${name}"`);
  for (const owner of owners) interceptOn(owner, name, interceptor);
}

/** Intercepts a method for `target` alone, and not for the other instances of its class. */
export function interceptOwnMethod(target: object, name: string, interceptor: Interceptor): void {
  if (!Object.hasOwn(target, name)) Reflect.set(target, name, Reflect.get(target, name));
  interceptOn(target, name, interceptor);
}

/** Binds the callbacks of a method to the caller's locks. A pool or a socket calls them in another caller's context. */
export function bindCallbacks(proceed: Method, args: unknown[]): unknown {
  for (let index = 0; index < args.length; index++) {
    if (typeof args[index] === 'function') args[index] = bindLockContext(args[index] as Method);
  }
  return proceed(...args);
}

function interceptOn<This>(owner: object, name: string, interceptor: Interceptor<This>): void {
  const names = interceptedNamesByOwner.get(owner) ?? [];
  if (names.includes(name)) return;
  const method = getOwnValue(owner, name) as Method;
  function value(this: This, ...args: unknown[]): unknown {
    return interceptor.call(this, (...given) => method.apply(this, given), args);
  }
  for (const key of ['name', 'length']) Object.defineProperty(value, key, { value: Reflect.get(method, key) });
  Object.setPrototypeOf(value, method);
  Object.defineProperty(owner, name, { value });
  interceptedNamesByOwner.set(owner, [...names, name]);
}

function getPrototypeChain(target: object | null): object[] {
  return target ? [target, ...getPrototypeChain(Reflect.getPrototypeOf(target))] : [];
}

function getOwnValue(owner: object, name: string): unknown {
  return Reflect.getOwnPropertyDescriptor(owner, name)?.value;
}
