import { Inject, Logger, Module, type OnModuleInit } from '@nestjs/common';
import { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { Reporter } from './core/contract/reporter.js';
import { LockManager } from './core/manager/lock-manager.js';
import { LOCK_MANAGER } from './decorators/binding.js';
import { InstanceBinder } from './decorators/instance-binder.js';
import { checkKeyConflicts, type Registration } from './decorators/key-conflicts.js';
import { ConfigurableModuleClass, type LockModuleOptions, MODULE_OPTIONS_TOKEN, resolveStore } from './lock.options.js';
import { LockService } from './lock.service.js';
import { JobExplorer } from './scheduling/job-explorer.js';
import { LockShutdownModule } from './shutdown.module.js';
import { Instrumentation } from './transactions/instrumentation.js';

/**
 * Makes `@Locked`, `@SchedulerLock`, `@OnLeader` and `LockService` work in an app. Register it once, with `forRoot` or `forRootAsync`.
 * It is global unless you pass `isGlobal: false`.
 */
@Module({
  imports: [LockShutdownModule],
  providers: [
    {
      provide: LOCK_MANAGER,
      inject: [{ token: MODULE_OPTIONS_TOKEN, optional: true }],
      useFactory: (options: LockModuleOptions): LockManager =>
        new LockManager(resolveStore(options), options, new Reporter(new Logger('LockModule'))),
    },
    LockService,
    InstanceBinder,
    JobExplorer,
    {
      provide: Instrumentation,
      inject: [LOCK_MANAGER, ModulesContainer, ExternalContextCreator, { token: MODULE_OPTIONS_TOKEN, optional: true }],
      useFactory: (
        manager: LockManager,
        modules: ModulesContainer,
        contextCreator: ExternalContextCreator,
        options?: LockModuleOptions,
      ): Promise<Instrumentation> =>
        new Instrumentation(manager.runtime, modules, options?.transactions).start(contextCreator),
    },
  ],
  exports: [LOCK_MANAGER, LockService],
})
export class LockModule extends ConfigurableModuleClass implements OnModuleInit {
  readonly #manager: LockManager;
  readonly #modules: ModulesContainer;

  constructor(@Inject(LOCK_MANAGER) manager: LockManager, @Inject(ModulesContainer) modules: ModulesContainer) {
    super();
    this.#manager = manager;
    this.#modules = modules;
  }

  /** Starts to connect. The app boots whether or not the store is up, but a read that fails puts the cause in the log. */
  onModuleInit(): Promise<void> {
    checkKeyConflicts(getRegistrations(this.#modules));
    return this.#manager.start();
  }
}

function getRegistrations(modules: ModulesContainer): Registration[] {
  return [...modules.values()].flatMap(({ providers }) => {
    const binder = providers.get(InstanceBinder)?.instance as InstanceBinder | undefined;
    const options = providers.get(MODULE_OPTIONS_TOKEN)?.instance as LockModuleOptions | undefined;
    return binder ? { manager: binder.manager, instances: binder.instances, options } : [];
  });
}
