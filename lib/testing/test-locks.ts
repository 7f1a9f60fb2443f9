import { type DynamicModule, Logger } from '@nestjs/common';
import { validateKey } from '../core/contract/keys.js';
import { type LockSettings, SETTING_RULES } from '../core/contract/options.js';
import { LOCK_MANAGER } from '../decorators/binding.js';
import { LockModule } from '../lock.module.js';
import { LockService } from '../lock.service.js';
import { validateOptions } from '../util/option-rules.js';
import { TestLockManager } from './test-lock-manager.js';
import { TestReporter } from './test-reporter.js';
import { TestStore } from './test-store.js';

/** The part of `TestingModuleBuilder` that `override` uses. */
export interface ProviderOverrides {
  overrideProvider(token: unknown): { useValue(value: unknown): unknown };
}

/**
 * A `LockService` for unit tests: real locks in memory, which a test can make busy, lost or unreachable. A held lock
 * sets no timer. Make one for each test.
 *
 * @example
 * const locks = new TestLocks();
 * const app = await Test.createTestingModule({ imports: [locks.module], providers: [OrderService] }).compile();
 * const orders = locks.bind(new OrderService(locks)); // or without Nest
 */
export class TestLocks extends LockService {
  /** Import it in place of `LockModule.forRoot(...)`. */
  readonly module: DynamicModule;
  readonly #store: TestStore;
  readonly #manager: TestLockManager;

  constructor(settings: LockSettings = {}) {
    validateOptions(settings, SETTING_RULES, 'TestLocks');
    const store = new TestStore();
    const manager = new TestLockManager(store, settings, new TestReporter(new Logger('LockModule')));
    super(manager);
    this.#store = store;
    this.#manager = manager;
    this.module = {
      module: LockModule,
      global: true,
      providers: [
        { provide: LOCK_MANAGER, useFactory: () => manager },
        { provide: LockService, useFactory: () => this },
      ],
    };
  }

  /** Makes an app that imports its own `LockModule` use these locks instead of its store, and returns the builder back. */
  override<Builder extends ProviderOverrides>(builder: Builder): Builder {
    builder.overrideProvider(LOCK_MANAGER).useValue(this.#manager);
    builder.overrideProvider(LockService).useValue(this);
    return builder;
  }

  /**
   * New calls find the key busy at once, until the function that this gives is called. Only those with
   * `wait: Infinity`, such as a campaign for leadership, wait for that.
   */
  makeBusy(key: string): () => void {
    this.#store.block(validateKey(key, 'TestLocks.makeBusy'));
    return () => this.#store.unblock(key);
  }

  /** Takes the key from those who hold it now: their signals abort, and their calls end in `LockLostError`. */
  lose(key: string): void {
    this.#manager.revokeLeases(validateKey(key, 'TestLocks.lose'));
  }

  /** Whatever needs the store fails with `LockStoreError`, until the function that this gives is called. */
  takeStoreDown(): () => void {
    this.#store.isDown = true;
    return () => void (this.#store.isDown = false);
  }
}
