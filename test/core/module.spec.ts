import 'reflect-metadata';
import { type DynamicModule, Inject, Injectable, Module, Scope, type Type } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import {
  LockModule,
  LockStoreError,
  type LockModuleOptions,
  LockService,
  LockUsageError,
  MemoryLockStore,
} from 'nestjs-locked';
import * as apps from '../support/apps.js';
import { isHeld, startApp } from './apps.js';

const store = new MemoryLockStore();

@Injectable()
class Settings {
  async createLockOptions() {
    return { store, prefix: 'shop:', ttl: 5_000 };
  }
}

@Module({ providers: [Settings], exports: [Settings] })
class SettingsModule {}

@Module({})
class FeatureModule {
  constructor(@Inject(LockService) readonly locks: LockService) {}
}

const boot = (...imports: (DynamicModule | Type)[]) => apps.bootModule({ imports });

it.each([
  ['forRoot', LockModule.forRoot({ store, prefix: 'shop:', ttl: 5_000 })],
  ['useClass', LockModule.forRootAsync({ useClass: Settings })],
  ['useExisting', LockModule.forRootAsync({ imports: [SettingsModule], useExisting: Settings })],
  [
    'useFactory',
    LockModule.forRootAsync({
      imports: [SettingsModule],
      inject: [Settings],
      useFactory: (settings: Settings) => settings.createLockOptions(),
    }),
  ],
])('takes its options from %s, and serves every module', async (_, lockModule) => {
  const { locks } = (await boot(lockModule, FeatureModule)).get(FeatureModule);
  const observer = await startApp({ store, prefix: '' });
  const { holders } = await locks.withLock('a', () => observer.locks.inspect('shop:a'));
  expect(holders).toHaveLength(1);
  expect(holders[0].expiresIn).toBeLessThanOrEqual(5_000);
});

it.each([
  ['forRoot', () => LockModule.forRoot({ store, isGlobal: false })],
  ['forRootAsync', () => LockModule.forRootAsync({ useFactory: () => ({ store }), isGlobal: false })],
])('serves only its importer with isGlobal: false in %s', async (_, register) => {
  await expect(boot(register(), FeatureModule)).rejects.toThrow(/can't resolve dependencies of the FeatureModule/);
  const { locks } = (await boot({ module: FeatureModule, imports: [register()] })).get(FeatureModule);
  expect(await locks.withLock('a', () => isHeld(locks, 'a'))).toBe(true);
});

it.each([
  ['neither redis nor store', {}, /exactly one of "redis" and "store"/],
  ['an unset variable', { redis: undefined }, /exactly one of "redis" and "store"/],
  ['no options', undefined, /has no options/],
  ['both redis and store', { redis: { lazyConnect: true }, store }, /both are set/],
  ['the class of a store', { store: MemoryLockStore }, /must be a LockStore/],
  ['a misspelt option', { store, shutDownGrace: 1 }, /no option 'shutDownGrace'.*shutdownGrace/],
  ['a number as text', { store, storeTimeout: '500' }, /"storeTimeout" must be a whole number/],
])('refuses to boot with %s', async (_, given, message) => {
  const options = given as LockModuleOptions;
  for (const lockModule of [LockModule.forRoot(options), LockModule.forRootAsync({ useFactory: () => options })]) {
    const booting = boot(lockModule);
    await expect(booting).rejects.toThrow(LockUsageError);
    await expect(booting).rejects.toThrow(message);
  }
});

it('closes with the app when it is in a lazily loaded module', async () => {
  @Module({ imports: [LockModule.forRoot({ store, shutdownGrace: 0 })] })
  class LazyModule {}
  const app = await boot();
  const locks = (await app.get(LazyModuleLoader).load(() => LazyModule)).get(LockService, { strict: false });
  expect(await locks.withLock('lazy', () => 'ran')).toBe('ran');

  await app.close();
  await expect(locks.withLock('lazy', () => 'ran')).rejects.toThrow(LockStoreError);
});

it('fails start-up when forRootAsync injects a request-scoped provider', async () => {
  @Module({ providers: [{ provide: 'tenant', scope: Scope.REQUEST, useFactory: () => 'acme' }], exports: ['tenant'] })
  class TenantModule {}
  const module = LockModule.forRootAsync({
    imports: [TenantModule],
    inject: ['tenant'],
    useFactory: () => ({ store }),
  });

  await expect((await apps.compileModule({ imports: [module] })).init()).rejects.toThrow(/request-scoped/);
});
