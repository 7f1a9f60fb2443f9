import { isDeepStrictEqual } from 'node:util';
import type { LockManager } from '../core/manager/lock-manager.js';
import { LockUsageError } from '../errors.js';
import type { KeySource } from '../keys/key-types.js';
import { parseTemplate } from '../keys/template.js';
import { LEADER_METHODS } from './declared-methods.js';

/** Keys that a decorated method locks. */
interface DeclaredKeys {
  /** Equal for two methods that can lock the same key: a template without its names, or else the key function. */
  readonly pattern: unknown;
  readonly callSite: string;
}

/** A decorated instance, and the module that provides it. */
export interface BoundInstance {
  readonly instance: object;
  readonly moduleName: string;
}

/** One `LockModule` of an app. */
export interface Registration {
  readonly manager: LockManager;
  readonly options?: { readonly store?: unknown; readonly redis?: unknown };
  readonly instances: readonly BoundInstance[];
}

const DECLARED_KEYS = Symbol.for('nestjs-locked.declared-keys');

/** Records a method's keys on its class. */
export function declareKeys(target: object, keys: KeySource, callSite: string): void {
  const patterns =
    typeof keys === 'function' ? [keys] : [keys].flat().map((template) => getKeyPattern(template, callSite));
  const declared = patterns.map((pattern) => ({ pattern, callSite }));
  Reflect.defineMetadata(DECLARED_KEYS, [...readDeclaredKeys(target), ...declared], target);
}

/** Throws if one key could have a holder in each of two `LockModule`s. */
export function checkKeyConflicts(registrations: readonly Registration[]): void {
  const firstUses = new Map<unknown, { registration: Registration; callSite: string }>();
  for (const registration of registrations) {
    for (const { pattern, callSite } of registration.instances.flatMap(getDeclaredKeys)) {
      const first = firstUses.get(pattern) ?? { registration, callSite };
      firstUses.set(pattern, first);
      if (shareKeySpace(first.registration, registration)) continue;
      throw new LockUsageError(
        'Two LockModules with different stores or prefixes lock the same keys, so each key could have two holders. ' +
          'Import LockModule.forRoot(...) only in the root module, or use different keys.',
        `The keys are those of ${first.callSite}, and of ${callSite}.`,
      );
    }
  }
}

/** Nothing shows whether two store objects reach one server, so they must be the same object. */
function shareKeySpace(one: Registration, other: Registration): boolean {
  if (one.manager === other.manager) return true;
  return (
    one.manager.runtime.settings.prefix === other.manager.runtime.settings.prefix &&
    one.options?.store === other.options?.store &&
    isDeepStrictEqual(one.options?.redis, other.options?.redis)
  );
}

function getDeclaredKeys({ instance, moduleName }: BoundInstance): DeclaredKeys[] {
  const elections = LEADER_METHODS.getMethods(instance).map(({ name }) => ({
    pattern: `leader:${name}`,
    callSite: `@OnLeader('${name}')`,
  }));
  return [...readDeclaredKeys(instance), ...elections].map(({ pattern, callSite }) => ({
    pattern,
    callSite: `${callSite} in ${moduleName}`,
  }));
}

function getKeyPattern(template: string, callSite: string): string {
  return parseTemplate(template, callSite)
    .map((part) => (typeof part === 'string' ? part : '<>'))
    .join('');
}

function readDeclaredKeys(target: object): DeclaredKeys[] {
  return (Reflect.getMetadata(DECLARED_KEYS, target) as DeclaredKeys[] | undefined) ?? [];
}
