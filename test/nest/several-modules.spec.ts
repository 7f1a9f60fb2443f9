import { Controller, Injectable, Module, type ModuleMetadata, Scope } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Locked, LockModule, type LockModuleOptions, LockUsageError, MemoryLockStore, OnLeader } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import { startRedis } from '../../tools/servers/redis.js';
import { bootModule, closeAfterTest } from '../support/apps.js';

@Injectable()
class Payments {
  @Locked('wallet:<_id>') async pay(_id: string) {}
}

@Controller()
class Refunds {
  @Locked(['refunds', 'wallet:<_refund.walletId>']) async refund(_refund: { walletId: string }) {}
}

class Transfers {
  @Locked((id: string) => `wallet:${id}`) async transfer(_id: string) {}
}

class Reports {
  @OnLeader('reports') async send() {}
}

const memory = () => ({ store: new MemoryLockStore() });

/** The root and a feature module have a `LockModule` each. */
function appWith(root: ModuleMetadata, feature: ModuleMetadata, options: LockModuleOptions[] = [memory(), memory()]) {
  @Module({ ...feature, imports: [LockModule.forRoot({ ...options[1], isGlobal: false })] })
  class FeatureModule {}
  return Test.createTestingModule({ ...root, imports: [LockModule.forRoot(options[0]), FeatureModule] });
}

const payments = { providers: [Payments] };
const refunds = { controllers: [Refunds] };

describe('an app with two LockModules does not start', () => {
  it('if both lock one template, and the error names the methods and their modules', async () => {
    const error = await bootModule(appWith(payments, refunds)).catch((error) => error);

    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.details).toMatch(/Payments\.pay in RootTestModule.*Refunds\.refund in FeatureModule/);
  });

  it.each([
    ['a request-scoped class', { provide: Payments, useClass: Payments, scope: Scope.REQUEST }],
    ['a value', { provide: Payments, useValue: new Payments() }],
    ['a class with a key function', Transfers],
    ['a class with @OnLeader', Reports],
  ])('if both serve %s', async (_, provider) => {
    const metadata = { providers: [provider] };
    await expect(bootModule(appWith(metadata, metadata))).rejects.toThrow('two holders');
  });

  it('if they differ only in their prefix', async () => {
    const shared = memory();
    await expect(bootModule(appWith(payments, refunds, [shared, { ...shared, prefix: 'b:' }]))).rejects.toThrow(
      'two holders',
    );
  });
});

describe('an app with two LockModules starts', () => {
  const expectToStart = async (...app: Parameters<typeof bootModule>) =>
    expect((await bootModule(...app)).get(Payments).pay('a')).resolves.toBeUndefined();

  it('if they lock different keys', () => expectToStart(appWith(payments, { providers: [Reports] })));

  it('if they share a store and a prefix', async () => {
    const shared = memory();
    await expectToStart(appWith(payments, refunds, [shared, { ...shared, prefix: 'lock:', ttl: 5_000 }]));
  });

  it('if they name the same Redis', async () => {
    const { host, port } = closeAfterTest(await startRedis());
    await expectToStart(appWith(payments, refunds, [{ redis: { host, port } }, { redis: { host, port } }]));
  });

  it('if TestLocks stands in for both', () => expectToStart(new TestLocks().override(appWith(payments, refunds))));
});
