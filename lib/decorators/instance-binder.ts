import { Inject, Injectable, type OnApplicationBootstrap } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { LockManager } from '../core/manager/lock-manager.js';
import { addManager, isBindable, getManager } from './binding.js';
import type { BoundInstance } from './key-conflicts.js';
import { LOCK_MANAGER, findModuleManager, type AppModule } from './manager-lookup.js';

type Provider = ReturnType<AppModule['getProviderByKey']>;

/** Binds the instances that Nest does not inject into, those of `useValue` and `useFactory`. */
@Injectable()
export class InstanceBinder implements OnApplicationBootstrap {
  constructor(
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(LOCK_MANAGER) readonly manager: LockManager,
  ) {
    // No lifecycle hook is sure to run before those of other modules, so each provider is bound as it is built.
    for (const provider of this.providers()) {
      this.bind(provider);
      void provider.settlementSignal?.asPromise().then(() => this.bind(provider));
    }
  }

  onApplicationBootstrap(): void {
    for (const provider of this.providers()) this.bind(provider);
  }

  /** Returns the decorated instances, without any value whose calls would be refused. */
  getLockingInstances(): Set<object> {
    const instances = this.providers().flatMap((provider) => {
      this.bind(provider);
      return getBindableInstances(provider).filter(
        (instance) => !provider.isNotMetatype || getManager(instance) === this.manager,
      );
    });
    return new Set(instances);
  }

  /** The decorated instances that lock through this `LockModule`. A request-scoped class has a stand-in. */
  get instances(): BoundInstance[] {
    return this.providers().flatMap((provider) =>
      getBindableInstances(provider).map((instance) => ({ instance, moduleName: String(provider.host?.name) })),
    );
  }

  private bind(provider: Provider): void {
    if (provider.isNotMetatype)
      for (const instance of getBindableInstances(provider)) addManager(instance, this.manager);
  }

  private providers(): Provider[] {
    return [...this.modules.values()]
      .filter((module) => findModuleManager(module, this.modules) === this.manager)
      .flatMap(({ providers, controllers, injectables }) => [providers, controllers, injectables])
      .flatMap((collection) => [...collection.values()])
      .filter((provider) => !provider.isAlias);
  }
}

function getBindableInstances(provider: Provider): object[] {
  const transient = provider.getStaticTransientInstances().map((host) => host?.instance);
  return [provider.instance, ...transient].filter(isBindable);
}
