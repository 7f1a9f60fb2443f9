import { ConfigurableModuleBuilder } from '@nestjs/common';
import { type LockSettings, SETTING_RULES } from './core/contract/options.js';
import type { LockStore } from './core/contract/store.js';
import { LockUsageError } from './errors.js';
import { RedisLockStore } from './stores/redis/redis.store.js';
import type { RedisSource } from './stores/redis/source.js';
import { ANY_VALUE_RULE, validateOptions, type OptionRule, type OptionRules } from './util/option-rules.js';

/** Options of `LockModule`. Exactly one of `redis` and `store` is required. */
export interface LockModuleOptions extends LockSettings {
  /** A URL, ioredis options (Sentinel too), or your own `Redis` or `Cluster`, which is never closed or reconfigured. */
  redis?: RedisSource;
  /** Any other store, such as `new RedlockStore([...])` or `new PostgresLockStore(url)`. */
  store?: LockStore;
  /**
   * By default, the installed database drivers and libraries are instrumented, so that a lock lasts until the commit.
   * `false` instruments none. `clients` are instrumented in addition, and start-up fails if one is not supported.
   */
  transactions?: false | { clients: readonly object[] };
}

/** What `useClass` and `useExisting` of `LockModule.forRootAsync` provide. */
export interface LockOptionsFactory {
  /** Returns the module's options. */
  createLockOptions(): LockModuleOptions | Promise<LockModuleOptions>;
}

export const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<LockModuleOptions>({
  moduleName: 'Lock',
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createLockOptions')
  .setExtras<{ isGlobal?: boolean }>({ isGlobal: true }, (definition, { isGlobal }) => ({
    ...definition,
    global: isGlobal ?? true,
  }))
  .build();

const TRANSACTIONS_RULE: OptionRule = {
  expected: 'false, or { clients: [...] }',
  secret: true,
  accepts: (value) =>
    value === false ||
    (Array.isArray(Reflect.get(Object(value), 'clients')) && Object.keys(value as object).length === 1),
};

const MODULE_RULES: OptionRules = new Map([
  ['redis', ANY_VALUE_RULE],
  ['store', ANY_VALUE_RULE],
  ['transactions', TRANSACTIONS_RULE],
  ...SETTING_RULES,
]);

/** Checks the module's options, and returns the store that they name. */
export function resolveStore(options: LockModuleOptions | undefined): LockStore {
  if (options === undefined) {
    throw new LockUsageError(
      'LockModule has no options. Import LockModule.forRoot(...) in the root module, and nothing in the others: it is ' +
        'global. A factory of forRootAsync must return the options.',
    );
  }
  validateOptions(options, MODULE_RULES, 'LockModule');
  const { redis, store } = options;
  if ((redis === undefined) === (store === undefined)) {
    throw new LockUsageError(
      `LockModule: give exactly one of "redis" and "store", but ${store === undefined ? 'both are undefined' : 'both are set'}. ` +
        "For example { redis: 'redis://localhost:6379' }, or { store: new MemoryLockStore() } in a test.",
    );
  }
  if (redis !== undefined) return new RedisLockStore(redis);
  if (typeof store?.connect !== 'function' || 'sendCommand' in store || 'query' in store) {
    throw new LockUsageError(
      'LockModule: "store" must be a LockStore, such as new RedisLockStore(client) or new PostgresLockStore(pool).',
    );
  }
  return store;
}
