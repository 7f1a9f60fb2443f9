import { randomUUID } from 'node:crypto';
import { EntityManager } from '@mikro-orm/core';
import type { Knex } from 'knex';
import { Kysely } from 'kysely';
import { currentLock, LockReentryError, type LockHandle, LockLostError } from 'nestjs-locked';
import pLimit3 from 'p-limit3';
import { Sequelize } from 'sequelize-typescript';
import { DataSource, type InsertEvent } from 'typeorm';
import { Propagation, runInTransaction, StorageDriver } from 'typeorm-transactional';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { registerCleanup, createGate, isHeld } from '../support/apps.js';
import { revokeLock, runConcurrently, describeTransactionCases } from './cases.js';
import { WALLET_TABLE } from './ledger.js';
import { drizzle } from './libraries/drizzle.js';
import { knex } from './libraries/knex.js';
import { kysely, type Tables } from './libraries/kysely.js';
import { mikroOrm, Wallet } from './libraries/mikro-orm.js';
import { prisma } from './libraries/prisma.js';
import { sequelize } from './libraries/sequelize.js';
import { nestjsCls, typeorm, Wallet as TypeOrmWallet } from './libraries/typeorm.js';
import { typeormTransactional } from './libraries/typeorm-transactional.js';

let postgres: PostgresServer;
let redis: RedisServer;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  await postgres.query(`${WALLET_TABLE}; ALTER TABLE wallet ADD owner text`);
});
afterAll(() => Promise.all([postgres.stop(), redis.stop()]));

const getUrls = () => ({ database: postgres.url, redis: redis.url });

describe('TypeORM', () => {
  const test = describeTransactionCases(typeorm, getUrls);

  it('keeps locks for a transaction that is begun by hand in a scope', async () => {
    const { locks } = test;
    const dataSource = test.app.get(DataSource);

    async function credit(id: string) {
      await locks.scope(async (scope) => {
        const runner = dataSource.createQueryRunner();
        await runner.startTransaction();
        try {
          await locks.withLock(`wallet:${id}`, () => addOne(runner.manager, id));
          scope.assertHeld();
          await runner.commitTransaction();
        } catch (error) {
          await runner.rollbackTransaction();
          throw error;
        } finally {
          await runner.release();
        }
      });
    }

    async function addOne(manager: DataSource['manager'], id: string) {
      const [{ balance }] = await manager.query('SELECT balance FROM wallet WHERE id = $1', [id]);
      await manager.query('UPDATE wallet SET balance = $2 WHERE id = $1', [id, balance + 1]);
    }

    await runConcurrently(40, () => credit(test.id));
    expect(await test.ledger.read(test.id)).toBe(40);
  });

  it.each([1, 4])('loses no update through a shared p-limit 3 queue of %d', async (concurrency) => {
    const { app, locks, id, key } = test;
    const limit = pLimit3(concurrency);
    const credit = async (manager: DataSource['manager']) => {
      const { balance } = await manager.findOneByOrFail(TypeOrmWallet, { id });
      await manager.update(TypeOrmWallet, { id }, { balance: balance + 1 });
    };

    await runConcurrently(40, () =>
      app.get(DataSource).transaction((manager) => limit(() => locks.withLock(key, () => credit(manager)))),
    );
    expect(await test.ledger.read(id)).toBe(40);
  });

  it("keeps a subscriber's lock until save() has committed", async () => {
    const { locks, id, key } = test;
    const { manager, subscribers } = test.app.get(DataSource);
    const afterInsert = (event: InsertEvent<unknown>) =>
      locks.withLock(key, async () => {
        const { balance } = await event.manager.findOneByOrFail(TypeOrmWallet, { id });
        await event.manager.update(TypeOrmWallet, { id }, { balance: balance + 1 });
      });
    subscribers.push({ afterInsert });
    registerCleanup(() => subscribers.pop());

    await runConcurrently(40, () => manager.getRepository(TypeOrmWallet).save({ id: randomUUID(), balance: 0 }));
    expect(await test.ledger.read(id)).toBe(40);
  });

  it.each<[string, (dataSource: DataSource, id: string) => Promise<unknown>]>([
    ['save()', ({ manager }, id) => manager.save(TypeOrmWallet, { id, balance: 7 })],
    ['remove()', ({ manager }, id) => manager.remove(TypeOrmWallet, { id, balance: 0 })],
    [
      'a query runner',
      async (dataSource, id) => {
        const runner = dataSource.createQueryRunner();
        await runner.startTransaction();
        try {
          await runner.manager.update(TypeOrmWallet, { id }, { balance: 7 });
          await runner.commitTransaction();
        } catch (error) {
          await runner.rollbackTransaction();
          throw error;
        } finally {
          await runner.release();
        }
      },
    ],
  ])('rolls %s back under a lost lock', async (_name, write) => {
    const { app, locks, id, key } = test;
    const body = (lock: LockHandle) => revokeLock(locks, lock).then(() => write(app.get(DataSource), id));
    await expect(locks.withLock(key, body)).rejects.toThrow(LockLostError);
    expect(await test.ledger.read(id)).toBe(0);
  });
});

describe('@nestjs-cls/transactional', () => void describeTransactionCases(nestjsCls, getUrls));

describe('Prisma', () => void describeTransactionCases(prisma, getUrls));

describe('Drizzle', () => void describeTransactionCases(drizzle, getUrls));

describe('Kysely', () => {
  const test = describeTransactionCases(kysely, getUrls);

  it('leaves a controlled transaction alone', async () => {
    const trx = await test.app.get<Kysely<Tables>>(Kysely).startTransaction().execute();
    await trx.updateTable('wallet').set({ balance: 7 }).where('id', '=', test.id).execute();
    await trx.commit().execute();
    expect(await test.ledger.read(test.id)).toBe(7);
  });
});

describe('Knex', () => {
  const test = describeTransactionCases(knex, getUrls);
  const db = () => test.app.get<Knex>('knex');
  const setBalance = (trx: Knex, balance: number) => trx('wallet').where({ id: test.id }).update({ balance });

  it('leaves a transaction without a callback open', async () => {
    const trx = await db().transaction();
    await setBalance(trx, 7);
    expect(await test.ledger.read(test.id)).toBe(0);
    await trx.commit();
    expect(await test.ledger.read(test.id)).toBe(7);
  });

  it('lets a callback that returns nothing commit by hand, and keeps its lock until then', async () => {
    const held = await db().transaction((trx) => {
      test.locks
        .withLock(test.key, () => setBalance(trx, 7))
        .then(() => isHeld(test.locks, test.key))
        .then(trx.commit, trx.rollback);
    });
    expect([held, await test.ledger.read(test.id)]).toEqual([true, 7]);
  });

  it('rolls back a callback that commits by hand on a lost lock', async () => {
    const { locks, key } = test;
    const body = (lock: LockHandle) =>
      db().transaction((trx) => {
        setBalance(trx, 7)
          .then(() => revokeLock(locks, lock))
          .then(trx.commit, trx.rollback);
      });
    await expect(locks.withLock(key, body)).rejects.toThrow(LockLostError);
    expect(await test.ledger.read(test.id)).toBe(0);
  });

  it('rolls back a callback that throws at once', async () => {
    const failing = () => {
      throw new Error('Declined');
    };
    await expect(db().transaction(failing)).rejects.toThrow('Declined');
  });

  it('still returns an event emitter, and runs a returned builder once', async () => {
    const statements: string[] = [];
    const transaction = db()
      .withUserParams({})
      .transaction((trx) => setBalance(trx, 7));
    await (transaction as unknown as Knex).on('query', ({ sql }) => statements.push(sql.split(' ')[0]));
    expect(statements).toEqual(['BEGIN;', 'update', 'COMMIT;']);
  });
});

describe('Sequelize', () => {
  const test = describeTransactionCases(sequelize, getUrls);

  it('leaves an unmanaged transaction open', async () => {
    const db = test.app.get(Sequelize);
    const transaction = await db.transaction();
    await db.query('UPDATE wallet SET balance = 7 WHERE id = $1', { bind: [test.id], transaction });
    expect(await test.ledger.read(test.id)).toBe(0);
    await transaction.commit();
    expect(await test.ledger.read(test.id)).toBe(7);
  });

  it('lets an afterCommit hook lock a key that the transaction keeps', async () => {
    const { app, locks, key } = test;
    const steps: string[] = [];
    await app.get(Sequelize).transaction(async (transaction) => {
      await locks.withLock(key, async () => steps.push('callback'));
      transaction.afterCommit(() => locks.withLock(key, async () => void steps.push('hook')));
    });
    expect(steps).toEqual(['callback', 'hook']);
    await waitUntil(async () => !(await isHeld(locks, key)));
  });
});

describe('MikroORM', () => {
  const test = describeTransactionCases(mikroOrm, getUrls);
  const fork = () => test.app.get(EntityManager).fork({ cloneEventManager: true });

  it('rolls back when the lock is lost during the flush of a fork', async () => {
    const { locks, id, key } = test;
    const em = fork();
    let lock: LockHandle;
    em.getEventManager().registerSubscriber({ afterUpdate: () => revokeLock(locks, lock) });
    const credit = async (inner: EntityManager) => {
      lock = currentLock();
      (await inner.findOneOrFail(Wallet, id)).balance++;
    };

    const outcome = em.transactional((inner) => locks.withLock(key, () => credit(inner), { ttl: 900 }));
    await expect(outcome).rejects.toThrow(LockLostError);
    expect(await test.ledger.read(id)).toBe(0);
  });

  it('rolls back a plain flush under a lost lock', async () => {
    const { locks, id, key } = test;
    const em = fork();
    const credit = async (lock: LockHandle) => {
      (await em.findOneOrFail(Wallet, id)).balance++;
      await revokeLock(locks, lock);
      await em.flush();
    };

    await expect(locks.withLock(key, credit, { ttl: 900 })).rejects.toThrow(LockLostError);
    expect(await test.ledger.read(id)).toBe(0);
  });

  it('counts every credit to an entity that was loaded before the lock', async () => {
    const { locks, id } = test;
    await runConcurrently(40, async () => {
      const em = fork();
      await em.findOneOrFail(Wallet, id);
      await locks.withLock(`wallet:${id}`, async () => {
        const wallet = await em.findOneOrFail(Wallet, id);
        wallet.balance += 1;
        await em.flush();
      });
    });
    expect(await test.ledger.read(id)).toBe(40);
  });

  it('loads a column again that has become NULL, and keeps a change that is not flushed', async () => {
    const { locks, id, key } = test;
    await postgres.query("UPDATE wallet SET owner = 'first' WHERE id = $1", [id]);
    const em = fork();
    const wallet = await em.findOneOrFail(Wallet, id);
    await postgres.query('UPDATE wallet SET owner = NULL WHERE id = $1', [id]);
    wallet.balance = 7;
    expect(await em.findOne(Wallet, id)).toMatchObject({ owner: 'first' });

    await locks.withLock(key, async () => {
      expect(await em.findOne(Wallet, id, { flushMode: 'commit' })).toMatchObject({ balance: 7, owner: null });
      wallet.owner = 'first';
      await em.flush();
    });
    expect(await postgres.query('SELECT balance, owner FROM wallet WHERE id = $1', [id])).toEqual([
      { balance: 7, owner: 'first' },
    ]);
  });
});

// Last, because it patches TypeORM.
describe('typeorm-transactional', () => {
  const test = describeTransactionCases(typeormTransactional(StorageDriver.AUTO), getUrls);

  it('hides that a running lock awaits a transactional call, until that call is made in lock.reenter', async () => {
    const { ledger, locks, key } = test;
    const inner = () => locks.withLock(key, async () => 'entered', { wait: 100 });

    await expect(locks.withLock(key, () => ledger.transaction(inner))).rejects.toThrow(LockReentryError);
    expect(await locks.withLock(key, (lock) => ledger.transaction(() => lock.reenter(inner)))).toBe('entered');
  });

  describe('with a locked call that has a transaction of its own', () => {
    const add = async () => test.ledger.write(test.id, (await test.ledger.read(test.id)) + 1);
    const addApart = () => runInTransaction(add, { propagation: Propagation.REQUIRES_NEW });

    it('counts both credits if the call is not awaited', async () => {
      const { ledger, locks, key } = test;
      const entered = createGate();
      let listener: Promise<unknown> | undefined;
      await ledger.transaction(async () => {
        await locks.withLock(key, add);
        listener = locks.withLock(key, () => (entered.open(), addApart()));
        await entered.opened;
        await postgres.query('SELECT pg_sleep(0.2)');
      });
      await listener;
      expect(await ledger.read(test.id)).toBe(2);
    });

    it('fails with advice if it is', async () => {
      const { ledger, locks, key } = test;
      const both = async () => {
        await locks.withLock(key, add);
        await locks.withLock(key, addApart, { wait: 100 });
      };
      await expect(ledger.transaction(both)).rejects.toThrow(/take the lock around both/);
      expect(await ledger.read(test.id)).toBe(0);
    });
  });
});
