import { jest } from '@jest/globals';
import { Global, Inject, Injectable, Module, Optional, Scope, type Provider, type Type } from '@nestjs/common';
import { LazyModuleLoader, ModuleRef } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { LockModule, LockService, LockStoreError, Locked, MemoryLockStore, OnLeader } from 'nestjs-locked';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { isHeld, keys, startApp, usageError } from './apps.js';
import { bootModule } from '../support/apps.js';
import { ClsModule, ClsService, InjectableProxy } from 'nestjs-cls';

@Injectable()
class Orders {
  runs = 0;

  /** Tells which of `apps` see its key held. */
  @Locked('order')
  async pay(...apps: LockService[]) {
    this.runs++;
    return Promise.all(apps.map((locks) => isHeld(locks, keys()[0])));
  }
}
class InheritedOrders extends Orders {}

const memory = (isGlobal = true) => LockModule.forRoot({ store: new MemoryLockStore(), isGlobal });
function createModule(metadata: Parameters<typeof Module>[0]): Type {
  @Module(metadata)
  class Feature {}
  return Feature;
}

const builtOnce: [string, () => Provider][] = [
  ['a class', () => Orders],
  ['a subclass', () => ({ provide: Orders, useClass: InheritedOrders })],
  ['a value', () => ({ provide: Orders, useValue: new Orders() })],
  ['a factory', () => ({ provide: Orders, useFactory: () => new Orders() })],
  ['a slow factory', () => ({ provide: Orders, useFactory: () => sleep(20, new Orders()) })],
  ['a factory of a Proxy', () => ({ provide: Orders, useFactory: () => new Proxy(new Orders(), {}) })],
];
const builtOften: typeof builtOnce = [
  ['a request-scoped class', () => ({ provide: Orders, useClass: Orders, scope: Scope.REQUEST })],
  ['a transient class', () => ({ provide: Orders, useClass: Orders, scope: Scope.TRANSIENT })],
  [
    'a request-scoped factory that binds',
    () => ({
      provide: Orders,
      scope: Scope.REQUEST,
      inject: [LockService],
      useFactory: (locks: LockService) => locks.bind(new Orders()),
    }),
  ],
];

describe('an instance locks through its own app', () => {
  it.each([...builtOnce, ...builtOften])('when it comes from %s, with two apps in the process', async (_, provider) => {
    const [a, b] = await Promise.all([startApp({ providers: [provider()] }), startApp({ providers: [provider()] })]);
    expect(await (await a.app.resolve(Orders)).pay(a.locks, b.locks)).toEqual([true, false]);
    expect(await (await b.app.resolve(Orders)).pay(a.locks, b.locks)).toEqual([false, true]);
  });

  it.each(builtOnce)('from the first onModuleInit, when it comes from %s', async (_, provider) => {
    @Global()
    @Module({ providers: [provider()] })
    class First {
      constructor(readonly orders: Orders) {}
      onModuleInit() {
        return this.orders.pay();
      }
    }
    const app = await bootModule(Test.createTestingModule({ imports: [First, memory(false)] }));
    expect(app.get(Orders).runs).toBe(1);
  });

  it('when it is made by ModuleRef.create or in a lazy module', async () => {
    const { app, locks } = await startApp();
    const lazy = await app.get(LazyModuleLoader).load(() => createModule({ providers: [Orders] }));
    expect(await lazy.get(Orders).pay(locks)).toEqual([true]);
    expect(await (await app.get(ModuleRef).create(Orders)).pay(locks)).toEqual([true]);
  });

  it('when the options of LockModule depend on it', async () => {
    const lockModule = LockModule.forRootAsync({
      imports: [createModule({ providers: [Orders], exports: [Orders] })],
      inject: [Orders],
      useFactory: async (orders: Orders) => {
        expect(await usageError(() => orders.pay())).toContain('has not built LockModule yet');
        return { store: new MemoryLockStore() };
      },
    });
    const app = await bootModule(Test.createTestingModule({ imports: [lockModule] }));
    expect(await app.get(Orders).pay(app.get(LockService))).toEqual([true]);
  });

  it.each(builtOnce)('in a factory that injects LockService, when it comes from %s', async (_, provider) => {
    const useFactory = (orders: Orders, locks: LockService) => orders.pay(locks);
    const { app } = await startApp({
      providers: [provider(), { provide: 'paid', inject: [Orders, LockService], useFactory }],
    });
    expect(app.get('paid')).toEqual([true]);
  });

  it.each(builtOnce)('through the LockModule that its module imports, when it comes from %s', async (_, provider) => {
    const reexporting = createModule({ imports: [memory(false)], exports: [LockModule] });
    for (const imported of [memory(false), reexporting]) {
      const own = { provide: 'own', inject: [Orders, LockService], useFactory: (...both: unknown[]) => both };
      const other = { provide: 'other', useExisting: LockService };
      const imports = [
        createModule({ imports: [memory(false)], providers: [other] }),
        createModule({ imports: [imported], providers: [provider(), own] }),
      ];
      const app = await bootModule(Test.createTestingModule({ imports }));
      const [orders, locks] = app.get('own');
      expect(await orders.pay(locks, app.get('other'))).toEqual([true, false]);
    }
  });

  it('beside providers that are null, bare or strict proxies', async () => {
    @InjectableProxy()
    class Tenant extends Orders {}
    const { app, locks } = await startApp({
      imports: [ClsModule.forRoot(), ClsModule.forFeatureAsync({ useClass: Tenant, strict: true })],
      providers: [Orders, { provide: 'a', useValue: null }, { provide: 'b', useValue: Object.create(null) }],
    });
    expect(await app.get(Orders).pay(locks)).toEqual([true]);

    const cls = app.get(ClsService);
    const inRequest = () => cls.proxy.resolve().then(() => app.get(Tenant).pay(locks));
    expect(await cls.run(inRequest)).toEqual([true]);
  });
});

describe('a call throws, and its body does not run', () => {
  it('on an instance made with new, until it is bound', async () => {
    const { locks } = await startApp({ providers: [Orders] });
    const orders = new Orders();
    expect(await usageError(() => orders.pay())).toMatch(/Orders\.pay.*provider.*LockService\.bind/);
    expect(orders.runs).toBe(0);
    locks.bind(orders);
    expect(await orders.pay(locks)).toEqual([true]);
    expect(await usageError(() => new Orders().pay())).toContain('belongs to no app');
  });

  it('on an instance that a request-scoped factory did not bind', async () => {
    const { app } = await startApp({
      providers: [{ provide: Orders, scope: Scope.REQUEST, useFactory: () => new Orders() }],
    });
    const orders = await app.resolve(Orders);
    expect(await usageError(() => orders.pay())).toContain('LockService.bind');
  });

  it('without its instance, or on a frozen one', async () => {
    const frozen = Object.freeze(new Orders());
    const { app, locks } = await startApp({ providers: [Orders, { provide: 'frozen', useValue: frozen }] });
    const { pay } = app.get(Orders);
    expect(await usageError(pay)).toContain('without its instance');
    expect(await usageError(() => frozen.pay())).toContain('frozen');
    expect(await usageError(() => locks.bind(frozen))).toContain('frozen');
  });

  it('in an app without LockModule, whatever other apps and auto-mockers there are', async () => {
    await startApp({ providers: [Orders] });
    const mocker = jest.fn(() => ({ run: () => 'mocked' }));
    const app = await bootModule(Test.createTestingModule({ providers: [Orders] }).useMocker(mocker));
    expect(await usageError(() => app.get(Orders).pay())).toContain('LockModule.forRoot');
    expect(app.get(Orders).runs).toBe(0);
    expect(mocker).not.toHaveBeenCalled();
  });

  it('in a module that imports none of several LockModules', async () => {
    const imports = [createModule({ imports: [memory(false)] }), createModule({ imports: [memory(false)] })];
    const app = await bootModule(Test.createTestingModule({ imports, providers: [Orders] }));
    expect(await usageError(() => app.get(Orders).pay())).toContain('several LockModules');
  });

  it('while two running apps share the instance', async () => {
    const a = await startApp({ providers: [Orders] });
    const orders = a.app.get(Orders);
    const b = await startApp({ providers: [{ provide: Orders, useValue: orders }] });
    expect(await usageError(() => orders.pay())).toContain('shared by several');

    await a.app.close();
    expect(await orders.pay(b.locks)).toEqual([true]);
    await b.app.close();
    await expect(orders.pay()).rejects.toBeInstanceOf(LockStoreError);
    expect(orders.runs).toBe(1);
  });
});

describe('binding leaves the class as it was', () => {
  it('in logs, JSON and comparisons', async () => {
    const { app } = await startApp({ providers: [Orders, { provide: 'value', useValue: new Orders() }] });
    for (const orders of [app.get(Orders), app.get('value')]) {
      await orders.pay();
      expect(inspect(orders)).toBe('Orders { runs: 1 }');
      expect(JSON.stringify(orders)).toBe('{"runs":1}');
      expect(Reflect.ownKeys({ ...orders })).toEqual(['runs']);
    }
  });

  it('in its own injections, and in those of its parent', async () => {
    class Parent {
      @Inject('a') a!: string;
    }
    @Injectable()
    class Child extends Parent {
      @Locked('child')
      async work() {
        return [this.a, this.b, this.missing, ...keys()];
      }
      @Inject('b') b!: string;
      constructor(@Optional() @Inject('missing') readonly missing = 'default') {
        super();
      }
    }
    const values = ['a', 'b'].map((name) => ({ provide: name, useValue: name }));
    const { app } = await startApp({ providers: [Parent, Child, ...values] });
    expect(await app.get(Child).work()).toEqual(['a', 'b', 'default', 'child']);
    expect(Reflect.ownKeys(app.get(Parent))).toEqual(['a']);
  });
});

describe('at bootstrap the app campaigns', () => {
  class Jobs {
    @OnLeader('kept') async kept() {}
    @OnLeader('replaced') async replaced() {}
  }
  class OwnJobs extends Jobs {
    @OnLeader('own') override async replaced() {}
  }

  it.each<[string, Provider]>([
    ['a class', OwnJobs],
    ['a factory', { provide: OwnJobs, useFactory: () => new OwnJobs() }],
    ['a request-scoped class', { provide: OwnJobs, useClass: OwnJobs, scope: Scope.REQUEST }],
  ])('for the @OnLeader methods of %s, less the overridden ones', async (_, provider) => {
    const { locks } = await startApp({ providers: [provider] });
    await waitUntil(async () => (await isHeld(locks, 'leader:kept')) && isHeld(locks, 'leader:own'));
    expect(await isHeld(locks, 'leader:replaced')).toBe(false);
  });
});
