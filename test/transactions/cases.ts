import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import type { TestingModule } from '@nestjs/testing';
import { currentLock, Locked, type LockHandle, LockLostError, LockModule, type LockService } from 'nestjs-locked';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { compileModule, isHeld, getLockService } from '../support/apps.js';
import { Ledger, type Library } from './ledger.js';

/** What an app would write around a library that has no decorator. */
const callbackDecorator: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = function (this: { ledger: Ledger }, ...args: unknown[]) {
    return this.ledger.transaction(() => method.apply(this, args));
  };
};

function createWalletsClass(transactional: MethodDecorator) {
  @Injectable()
  class Wallets {
    additions = 0;

    constructor(@Inject(Ledger) readonly ledger: Ledger) {}

    @Locked('wallet:<0>')
    async credit(id: string) {
      await this.add(id);
    }

    @Locked('wallet:<0>')
    @transactional
    async lockAbove(id: string) {
      await this.add(id);
    }

    @transactional
    @Locked('wallet:<0>')
    async lockBelow(id: string) {
      await this.add(id);
    }

    @transactional
    async inOuterTransaction(id: string) {
      await this.credit(id);
      await sleep(1);
    }

    @Locked('order:<1>')
    @transactional
    async payOrder(id: string, _order: number) {
      await this.credit(id);
      await sleep(1);
    }

    @transactional
    async twice(id: string) {
      await this.credit(id);
      await this.credit(id);
    }

    @transactional
    async twiceWithLockAbove(id: string) {
      await this.lockAbove(id);
      await this.lockAbove(id);
    }

    @transactional
    async twiceWithLockBelow(id: string) {
      await this.lockBelow(id);
      await this.lockBelow(id);
    }

    @Locked('wallet:<0>')
    @transactional
    async twiceUnderTheSameLock(id: string) {
      await this.credit(id);
      await this.credit(id);
    }

    async add(id: string) {
      this.additions++;
      await this.ledger.write(id, (await this.ledger.read(id)) + 1);
    }
  }
  return Wallets;
}

export const runConcurrently = <T>(length: number, call: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length }, (_, index) => call(index)));

/** Takes a lock from its holder, and waits until the holder knows. */
export async function revokeLock(locks: LockService, { keys: [key], signal }: LockHandle) {
  for (const { owner } of (await locks.inspect(key)).holders) await locks.forceRelease(key, owner);
  if (!signal.aborted) await once(signal, 'abort');
}

/** Declares the tests that every library passes, and gives what further tests of that library need. */
export function describeTransactionCases(library: Library, urls: () => { database: string; redis: string }) {
  const Wallets = createWalletsClass(library.transactional ?? callbackDecorator);
  const test = {} as { app: TestingModule; locks: LockService; ledger: Ledger; id: string; key: string };
  let wallets: InstanceType<typeof Wallets>;

  beforeAll(async () => {
    const { imports = [], providers = [] } = library.metadata(urls().database);
    const lockModule = LockModule.forRoot({ redis: urls().redis });
    test.app = await compileModule({ imports: [...imports, lockModule], providers: [...providers, Wallets] });
    await test.app.init();
    [test.locks, test.ledger, wallets] = [await getLockService(test.app), test.app.get(Ledger), test.app.get(Wallets)];
  });
  beforeEach(async () => {
    test.id = randomUUID();
    test.key = `wallet:${test.id}`;
    wallets.additions = 0;
    await test.ledger.open(test.id);
  });
  afterAll(() => test.app.close());

  const getCommitError = (outcome: Promise<unknown>) =>
    outcome.catch((error: Error) => (library.wrapsCommitError ? error.cause : error));

  /** MongoDB retries a transaction that met another, so overlaps show there as extra additions. */
  async function expectBalance(balance: number) {
    expect([await test.ledger.read(test.id), wallets.additions]).toEqual([balance, balance]);
    await waitUntil(async () => !(await isHeld(test.locks, test.key)));
  }

  it.each(['lockAbove', 'lockBelow', 'inOuterTransaction', 'payOrder'] as const)(
    'counts 40 credits at once: %s',
    async (method) => {
      await runConcurrently(40, (order) => wallets[method](test.id, order));
      await expectBalance(40);
    },
  );

  // Without a decorator of the library's own, an inner transaction would be a second one, on another connection.
  const joined = library.transactional ? (['twiceWithLockAbove', 'twiceWithLockBelow'] as const) : [];

  it.each(['twice', 'twiceUnderTheSameLock', ...joined] as const)(
    'commits transactions that call one locked method twice, beside each other: %s',
    async (method) => {
      await runConcurrently(6, () => wallets[method](test.id));
      await expectBalance(12);
    },
  );

  it("keeps the lock until the end, and passes on the callback's result or error", async () => {
    const { ledger, locks, id, key } = test;
    const failure = new Error('Declined');
    const heldAfterCredit = () => wallets.credit(id).then(() => isHeld(locks, key));

    await expect(ledger.transaction(() => heldAfterCredit().then(() => Promise.reject(failure)))).rejects.toBe(failure);
    wallets.additions = 0;
    await expectBalance(0);
    expect(await ledger.transaction(heldAfterCredit)).toBe(true);
    await expectBalance(1);
  });

  it('counts a credit that a transaction starts under its lock, and does not await', async () => {
    const { ledger, locks, id, key } = test;
    let detached!: Promise<void>;
    await ledger.transaction(() =>
      locks.withLock(key, async () => {
        const balance = await ledger.read(id);
        detached = ledger.detach(() => wallets.lockAbove(id));
        await sleep(20);
        await ledger.write(id, balance + 1);
      }),
    );
    await detached;

    expect(await ledger.read(id)).toBe(2);
  });

  it('rolls back when a lock that it took is lost before the commit', async () => {
    const { ledger, locks, id, key } = test;
    const outcome = ledger.transaction(async () => {
      const [lock] = await locks.withLock(key, () => wallets.add(id).then(() => [currentLock()]), { ttl: 900 });
      await revokeLock(locks, lock);
    });

    expect(await getCommitError(outcome)).toBeInstanceOf(LockLostError);
    expect([await ledger.read(id), wallets.additions]).toEqual([0, 1]);
  });

  it('rolls back when the lock around it is lost before the commit', async () => {
    const { ledger, locks, id, key } = test;
    const body = (lock: LockHandle) => ledger.transaction(() => wallets.add(id).then(() => revokeLock(locks, lock)));

    expect(await getCommitError(locks.withLock(key, body, { ttl: 900 }))).toBeInstanceOf(LockLostError);
    expect([await ledger.read(id), wallets.additions]).toEqual([0, 1]);
  });

  if (library.savepoints) {
    it("keeps a savepoint's lock for the outermost transaction", async () => {
      const { ledger, locks, id, key } = test;
      await runConcurrently(10, () =>
        ledger.transaction(async () => {
          await ledger.savepoint!(() => wallets.credit(id));
          expect(await isHeld(locks, key)).toBe(true);
          await ledger.savepoint!(() => wallets.credit(id));
        }),
      );
      await expectBalance(20);
    });

    it('commits after a savepoint that locked was rolled back', async () => {
      const { ledger, id } = test;
      await ledger.transaction(async () => {
        const declined = () => wallets.credit(id).then(() => Promise.reject(new Error('Declined')));
        await expect(ledger.savepoint!(declined)).rejects.toThrow('Declined');
        wallets.additions = 0;
        await wallets.credit(id);
      });
      await expectBalance(1);
    });
  }

  return test;
}
