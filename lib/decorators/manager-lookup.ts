import { ModuleRef, ModulesContainer } from '@nestjs/core';
import type { LockManager } from '../core/manager/lock-manager.js';

/** The token under which `LockModule` provides and exports its `LockManager`. */
export const LOCK_MANAGER = Symbol.for('nestjs-locked.manager');

/** Nest's record of one module of a running app. */
export type AppModule = NonNullable<ReturnType<ModulesContainer['get']>>;

/** Why there is no manager, and the fix: the end of a usage error's message. */
export type MissingManagerReason = string;

/** The manager of the `LockModule` that a module imports, or else of the only one in its app. */
export function findModuleManager(host: AppModule, modules: ModulesContainer): LockManager | MissingManagerReason {
  const all = [...modules.values()].filter(providesManager);
  if (all.length === 0)
    return 'its app has no LockModule. Add LockModule.forRoot(...) to the imports of the root module.';

  const source = all.length === 1 ? all[0] : [...getVisibleModules(host)].find(providesManager);
  if (!source) return `its app has several LockModules, and ${host.name} imports none. Import the one it should use.`;

  return (
    (source.providers.get(LOCK_MANAGER)?.instance as LockManager | null | undefined) ??
    'Nest has not built LockModule yet. Call it from onModuleInit, or inject LockService into the factory that calls it.'
  );
}

/** The same, from the `ModuleRef` that Nest injects. */
export function findModuleRefManager(moduleRef: ModuleRef): LockManager | MissingManagerReason {
  const modules = moduleRef.get(ModulesContainer, { strict: false });
  const host = [...modules.values()].find(({ providers }) => providers.get(ModuleRef)?.instance === moduleRef);
  return host ? findModuleManager(host, modules) : 'its module is no longer part of an app.';
}

function providesManager({ providers }: AppModule): boolean {
  return providers.has(LOCK_MANAGER);
}

/** A module's imports, each followed by what it re-exports. Nest lists global modules as its last imports. */
function getVisibleModules(host: AppModule): Set<AppModule> {
  const visible = new Set<AppModule>();
  const add = (module: AppModule): void => {
    if (visible.has(module)) return;
    visible.add(module);
    for (const imported of module.imports) if (module.exports.has(imported.metatype)) add(imported);
  };
  host.imports.forEach(add);
  return visible;
}
