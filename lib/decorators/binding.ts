import { Inject, Optional } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import type { LockManager } from '../core/manager/lock-manager.js';
import { LockUsageError } from '../errors.js';
import { isPrototype } from '../keys/method-source.js';
import { findModuleRefManager, type MissingManagerReason } from './manager-lookup.js';

export { LOCK_MANAGER } from './manager-lookup.js';

const BINDABLE = Symbol.for('nestjs-locked.bindable');
const INJECTED = Symbol.for('nestjs-locked.injected');
const MODULE_REF = Symbol.for('nestjs-locked.home');
const MANAGERS = Symbol.for('nestjs-locked.managers');

/** What an instance knows of its apps. Neither property is enumerable, so logs and serializers pass them by. */
interface Bindable {
  /** The module that built it. */
  [MODULE_REF]?: unknown;
  /** The managers that have bound it: more than one if apps share it. */
  [MANAGERS]?: readonly LockManager[];
}

const UNBOUND: MissingManagerReason =
  'its instance belongs to no app. Register the class as a provider, or pass the instance (for a static method, the ' +
  'class) to LockService.bind(), or in a unit test to TestLocks.bind(). A constructor is too early for the call: use onModuleInit.';
const DETACHED: MissingManagerReason = 'it was called without its instance. Call it as a method, or bind it first.';
const FROZEN: MissingManagerReason =
  'its instance was frozen or sealed before it could be bound to an app. Freeze it later.';
const SHARED: MissingManagerReason =
  'its instance is shared by several running apps or LockModules. Give each one its own instance.';

/**
 * Has Nest tell each instance of the class which module built it. That is injected instead of the manager because it
 * always exists: it adds no edge to the dependency graph that could close a cycle, and no auto-mocker replaces it.
 */
export function makeBindable(target: object): void {
  Reflect.defineMetadata(BINDABLE, true, target);
  if (!isPrototype(target) || INJECTED in target) return;

  Object.defineProperty(target, INJECTED, {
    set(this: object, moduleRef: unknown) {
      defineHiddenProperty(this, MODULE_REF, moduleRef);
    },
  });
  Inject(ModuleRef)(target, INJECTED);
  Optional()(target, INJECTED);
}

/** Whether a value has decorated methods. */
export function isBindable(value: unknown): value is object {
  try {
    return isObject(value) && Reflect.hasMetadata(BINDABLE, value);
  } catch {
    // Some providers are proxies that throw on any use outside a request.
    return false;
  }
}

/** Makes the decorated methods of an object, or the static ones of a class, lock through `manager`. */
export function bindInstance(instance: object, manager: LockManager): void {
  if (!isObject(instance)) throw new LockUsageError('LockService.bind() takes an instance or a class.');
  if (!addManager(instance, manager)) throw new LockUsageError(`LockService.bind() cannot bind this object: ${FROZEN}`);
}

/** Adds `manager` to those of an instance, in place of any whose app has closed. False if the instance is frozen. */
export function addManager(instance: Bindable, manager: LockManager): boolean {
  const previousManagers = Object.hasOwn(instance, MANAGERS) ? instance[MANAGERS]! : [getModuleManager(instance)];
  const others = previousManagers.filter(
    (other) => typeof other !== 'string' && other !== manager && !other.shutdown.isClosing,
  );
  return defineHiddenProperty(instance, MANAGERS, [...others, manager]);
}

/** The manager that a call on `self` goes through. */
export function getManager(self: unknown): LockManager | MissingManagerReason {
  if (!isObject(self)) return DETACHED;
  const managers = (self as Bindable)[MANAGERS];
  if (!managers) return getModuleManager(self);
  if (managers.length === 1) return managers[0];

  const open = managers.filter((manager) => !manager.shutdown.isClosing);
  return open.length > 1 ? SHARED : (open[0] ?? managers[0]);
}

/** Looked up once for each module, and kept on its `ModuleRef`: request-scoped instances come and go. */
function getModuleManager(instance: Bindable): LockManager | MissingManagerReason {
  const moduleRef = instance[MODULE_REF];
  if (!(moduleRef instanceof ModuleRef)) return Object.isExtensible(instance) ? UNBOUND : FROZEN;
  const cachedManagers = (moduleRef as Bindable)[MANAGERS];
  if (cachedManagers) return cachedManagers[0];

  const manager = findModuleRefManager(moduleRef);
  if (typeof manager !== 'string') defineHiddenProperty(moduleRef, MANAGERS, [manager]);
  return manager;
}

function defineHiddenProperty(target: object, key: symbol, value: unknown): boolean {
  return Reflect.defineProperty(target, key, { value, writable: true, configurable: true });
}

function isObject(value: unknown): value is object {
  return typeof value === 'function' || (typeof value === 'object' && value !== null);
}
