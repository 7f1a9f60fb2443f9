import {
  type BeforeApplicationShutdown,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { LockManager } from './core/manager/lock-manager.js';
import { LOCK_MANAGER } from './decorators/binding.js';
import { LockUsageError } from './errors.js';

/** A processor of `@nestjs/bullmq`. */
interface WorkerHost {
  worker: { close(): Promise<void> };
}

/** Closes the app's lock managers before the shutdown hook of any other module can close a database pool. */
@Module({})
export class LockShutdownModule implements OnModuleInit, BeforeApplicationShutdown, OnApplicationShutdown {
  readonly #modules: ModulesContainer;

  constructor(@Inject(ModulesContainer) modules: ModulesContainer) {
    this.#modules = modules;
    // Nest calls shutdown hooks in ascending order of a module's distance from the root module.
    for (const module of modules.values()) if (module.metatype === LockShutdownModule) module.distance = -Infinity;
    // It calls no hook of a lazily loaded module, so the root module gets the hooks too. They need an object of their
    // own, because Nest calls those of a shared instance in only one of its modules.
    const hooks: BeforeApplicationShutdown & OnApplicationShutdown = {
      beforeApplicationShutdown: () => this.beforeApplicationShutdown(),
      onApplicationShutdown: () => this.onApplicationShutdown(),
    };
    const rootModule = modules.values().find(({ name }) => name !== 'InternalCoreModule');
    rootModule?.addProvider({ provide: Symbol('nestjs-locked.shutdown'), useValue: hooks });
  }

  /** `LockModule` cannot check this itself, because a request-scoped module gets no hooks. */
  onModuleInit(): void {
    const managers = this.#modules.values().map(({ providers }) => providers.get(LOCK_MANAGER));
    if (managers.every((manager) => manager?.isDependencyTreeStatic() ?? true)) return;
    throw new LockUsageError(
      'LockModule.forRootAsync injects a request-scoped provider, so each request would get its own store connection. ' +
        'Inject only singleton providers. To separate tenants, put the tenant in the keys.',
    );
  }

  /** HTTP and the transports still serve, so locks are still granted. */
  beforeApplicationShutdown(): void {
    for (const manager of getManagers(this.#modules)) manager.beginShutdown();
  }

  /** They have drained. BullMQ's workers would stop only later, and fail each job that they took until then. */
  async onApplicationShutdown(): Promise<void> {
    await Promise.allSettled(getProviderInstances(this.#modules).map(closeIfWorkerHost));
    await Promise.all(getManagers(this.#modules).map((manager) => manager.close()));
  }
}

function getManagers(modules: ModulesContainer): LockManager[] {
  return [...modules.values()].flatMap(({ providers }) => (providers.get(LOCK_MANAGER)?.instance as LockManager) ?? []);
}

function getProviderInstances(modules: ModulesContainer): unknown[] {
  return [...modules.values()].flatMap(({ providers }) =>
    [...providers.values()].map(({ instance }): unknown => instance),
  );
}

/** Checks the instance's class, since the provider may be a factory. It rejects for a proxy that needs a request. */
async function closeIfWorkerHost(provider: unknown): Promise<void> {
  const { constructor } = Object(provider) as object;
  if (Reflect.hasMetadata('bullmq:processor_metadata', constructor)) await (provider as WorkerHost).worker.close();
}
