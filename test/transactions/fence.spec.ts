import { randomUUID } from 'node:crypto';
import { setImmediate as waitForImmediate, setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/sql-js';
import { MongoClient } from 'mongodb';
import {
  getFenceTableSql,
  type LockHandle,
  LockLostError,
  type LockModuleOptions,
  type LockService,
  LockUsageError,
  MemoryLockStore,
} from 'nestjs-locked';
import pg from 'pg';
import QueryStream from 'pg-query-stream';
import { filter, firstValueFrom } from 'rxjs';
import initSqlJs from 'sql.js';
import { startMongo } from '../../tools/servers/mongodb.js';
import { type MySqlServer, startMariaDb, startMySql } from '../../tools/servers/mysql.js';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { closeAfterTest, errors, getLockService, registerCleanup, startApp } from '../support/apps.js';
import { runConcurrently } from './cases.js';
import { Ledger, WALLET_TABLE } from './ledger.js';
import { drizzle as drizzleLibrary } from './libraries/drizzle.js';
import { knex } from './libraries/knex.js';
import { kysely } from './libraries/kysely.js';
import { queryRunner } from './libraries/by-hand.js';
import { mikroOrm } from './libraries/mikro-orm.js';
import { prismaMariaDb } from './libraries/prisma-mariadb.js';
import { prisma } from './libraries/prisma.js';
import { prisma8 } from './libraries/prisma8.js';
import { sequelize } from './libraries/sequelize.js';
import { typeorm } from './libraries/typeorm.js';
import * as clients from './sql-clients.js';

type Queryable = Pick<clients.SqlConnection, 'query'>;

const FENCE = { fence: true };

let postgres: PostgresServer;
let mysql: MySqlServer;
let mariaDb: MySqlServer;
let id: string;

beforeAll(async () => {
  [postgres, mysql, mariaDb] = await Promise.all([startPostgres(), startMySql(), startMariaDb()]);
  await Promise.all([postgres.query(WALLET_TABLE), mysql.query(WALLET_TABLE), mariaDb.query(WALLET_TABLE)]);
  await postgres.query('ALTER TABLE wallet ADD owner text');
});
beforeEach(() => void (id = randomUUID()));
afterAll(() => Promise.all([postgres.stop(), mysql.stop(), mariaDb.stop()]));

/** Each app has a store of its own, so that all of them hold a key at once. */
async function startIsolatedApp(options: LockModuleOptions = {}) {
  const store = options.redis ? undefined : new MemoryLockStore();
  return getLockService((await startApp({ store, transactions: undefined, ...options })).app);
}

/** Calls `work` under the key in `locks`, with a greater token than that of `lock`. Tokens follow the clock. */
async function overtake(locks: LockService, lock: LockHandle, work: () => Promise<unknown>, key = lock.keys[0]) {
  const runIfNewer = async ({ fencingToken }: LockHandle) =>
    fencingToken > lock.fencingTokenOf(key) && (await work(), true);
  await waitUntil(() => locks.withLock(key, runIfNewer, FENCE));
}

describe.each([
  ['pg', clients.createPgPool, () => postgres],
  ['postgres.js', clients.createPostgresJsPool, () => postgres],
  ['mysql2', clients.createMysql2Pool, () => mysql],
  ['mariadb', clients.createMariadbPool, () => mariaDb],
])('%s', (_name, createPool, getServer) => {
  const isPostgres = () => getServer() === postgres;
  let pool: clients.SqlPool;
  let locks: LockService;
  let otherLocks: LockService;

  function openPool(size: number) {
    const newPool = createPool(getServer().url, size);
    registerCleanup(() => newPool.close());
    return newPool;
  }

  beforeEach(async () => {
    pool = openPool(4);
    [locks, otherLocks] = await Promise.all([startIsolatedApp(), startIsolatedApp()]);
    await pool.query(`INSERT INTO wallet (id, balance) VALUES ('${id}', 0)`);
  });

  const readBalance = async (db: Queryable = pool) =>
    (await db.query(`SELECT balance FROM wallet WHERE id = '${id}'`))[0].balance;
  const writeBalance = (db: Queryable, value: number) =>
    db.query(`UPDATE wallet SET balance = ${value} WHERE id = '${id}'`);
  const addOne = async (db: Queryable) => void (await writeBalance(db, (await readBalance(db)) + 1));

  async function runTransaction<T>(work: (db: Queryable) => Promise<T>, begin = 'BEGIN') {
    const db = await pool.connect();
    try {
      await db.query(begin);
      const result = await work(db);
      await db.query('COMMIT');
      return result;
    } catch (error) {
      await db.query('ROLLBACK');
      throw error;
    } finally {
      await db.release();
    }
  }

  /** The other app runs outside the async context of the first one's lock, as another process would. */
  function prepareOvertake(work: () => Promise<unknown> = () => writeBalance(pool, 100), key?: string) {
    const { promise, resolve } = Promise.withResolvers<LockHandle>();
    const overtaken = promise.then((lock) => overtake(otherLocks, lock, work, key));
    return (lock: LockHandle) => (resolve(lock), overtaken);
  }

  type Layout = (
    app: LockService,
    body: (db: Queryable, lock: LockHandle) => Promise<void>,
    options: typeof FENCE,
  ) => Promise<unknown>;

  const LAYOUTS: Record<string, Layout> = {
    'no transaction': (app, body, options) => app.withLock(id, (lock) => body(pool, lock), options),
    'a transaction inside the lock': (app, body, options) =>
      app.withLock(id, (lock) => runTransaction((db) => body(db, lock)), options),
    'a transaction around the lock': (app, body, options) =>
      runTransaction((db) => app.withLock(id, (lock) => body(db, lock), options)),
    'an unfenced call that re-enters': (app, body, options) =>
      app.withLock(id, async () => await app.withLock(id, (lock) => body(pool, lock)), options),
    async "a handle's reenter"(app, body, options) {
      await using lock = await waitForImmediate().then(() => app.acquire(id, options));
      await lock.reenter(() => body(pool, lock));
    },
  };

  describe.each(Object.entries(LAYOUTS))('with %s', (_layout, run) => {
    it("refuses an overtaken holder's write", async () => {
      const pause = prepareOvertake();
      const body = async (db: Queryable, lock: LockHandle) => {
        const balance = await readBalance(db);
        await pause(lock);
        await writeBalance(db, balance + 1);
      };
      await expect(run(locks, body, FENCE)).rejects.toThrow(LockLostError);
      expect(await readBalance()).toBe(100);
    });

    it('loses no update between two holders on a saturated pool, and refuses no other query', async () => {
      const credit = (index: number) =>
        run([locks, otherLocks][index % 2], addOne, FENCE).then(
          () => 1,
          (error: unknown) => (error instanceof LockLostError ? 0 : Promise.reject(error)),
        );
      const [successes] = await Promise.all([runConcurrently(20, credit), runConcurrently(30, () => readBalance())]);
      const successCount = successes.filter(Boolean).length;
      expect([await readBalance(), successCount > 0]).toEqual([successCount, true]);
    });
  });

  it('without the fence, the same write is lost', async () => {
    const pause = prepareOvertake();
    await locks.withLock(id, async (lock) => {
      const balance = await readBalance();
      await pause(lock);
      await writeBalance(pool, balance + 1);
    });
    expect(await readBalance()).toBe(1);
  });

  it('checks each of several keys, byte for byte', async () => {
    const keys = [`${id}'; --\\ ü`, `${id}a`, `${id}b`];
    const writeAfter = (pause: (lock: LockHandle) => Promise<void>) =>
      locks.withLock(keys, async (lock) => (await readBalance(), await pause(lock), addOne(pool)), FENCE);
    const similarKeys = [`${id}A`, `${id}a `, `${id}'; --\\ u`];
    const { promise, resolve } = Promise.withResolvers<void>();
    const raised = promise.then(() => otherLocks.withLock(similarKeys, () => readBalance(), FENCE));
    await writeAfter(async () => void (resolve(), await raised));
    await expect(writeAfter(prepareOvertake(readBalance, keys[2]))).rejects.toThrow(LockLostError);
    expect(await readBalance()).toBe(1);
  });

  it('a reader is refused after a later writer, and never raises the fence', async () => {
    const pause = prepareOvertake();
    const read = async (lock: LockHandle) => (await readBalance(), await pause(lock), readBalance());
    await expect(locks.withLock(id, read, { ...FENCE, mode: 'shared' })).rejects.toThrow(LockLostError);

    const { promise, resolve } = Promise.withResolvers<void>();
    const reader = promise
      .then(() => sleep(5))
      .then(() => locks.withLock(id, () => readBalance(), { ...FENCE, mode: 'shared' }));
    await otherLocks.withLock(id, async () => (await readBalance(), resolve(), await reader, addOne(pool)), FENCE);
    expect(await readBalance()).toBe(101);
  });

  it('checks a read-only transaction', async () => {
    const begin = 'START TRANSACTION READ ONLY';
    expect(await locks.withLock(id, () => runTransaction(readBalance, begin), FENCE)).toBe(0);
    const pause = prepareOvertake();
    const read = (lock: LockHandle) => runTransaction((db) => readBalance(db).then(() => pause(lock)), begin);
    await expect(locks.withLock(id, read, FENCE)).rejects.toThrow(LockLostError);
  });

  it("fences a leader's reenter", async () => {
    const elected = Promise.withResolvers<LockHandle>();
    const subscription = locks.leadership(id, FENCE).subscribe((lock) => lock && elected.resolve(lock));
    registerCleanup(() => subscription.unsubscribe());
    const lock = await elected.promise;
    await lock.reenter(() => addOne(pool));
    await overtake(otherLocks, lock, readBalance);
    await expect(lock.reenter(() => addOne(pool))).rejects.toThrow(LockLostError);
    const nextTerm = await firstValueFrom(locks.leadership(id, FENCE).pipe(filter(Boolean)));
    expect([await readBalance(), nextTerm === lock]).toEqual([1, false]);
  });

  it("passes on a statement's error, and leaves the connection without a transaction", async () => {
    pool = openPool(1);
    const insertAgain = () => pool.query(`INSERT INTO wallet (id, balance) VALUES ('${id}', 7)`);
    await expect(locks.withLock(id, insertAgain, FENCE)).rejects.toThrow(/duplicate/i);
    await addOne(pool);
    expect(await readBalance(openPool(1))).toBe(1);
  });

  it('keeps the order of parallel statements on one connection', async () => {
    pool = openPool(1);
    const increment = () => pool.query(`UPDATE wallet SET balance = balance + 1 WHERE id = '${id}'`);
    await Promise.all([locks.withLock(id, () => runConcurrently(5, increment), FENCE), runConcurrently(5, increment)]);
    expect(await readBalance()).toBe(10);
  });

  it('refuses a statement that cannot run under the check', async () => {
    const statements = [
      `COMMIT; UPDATE wallet SET balance = 7`,
      ...(isPostgres() ? [] : ['TRUNCATE wallet', 'CALL procedure_name()']),
    ];
    for (const text of statements) {
      await expect(locks.withLock(id, () => runTransaction((db) => db.query(text)), FENCE)).rejects.toThrow(
        LockUsageError,
      );
    }
    expect(await readBalance()).toBe(0);
  });

  it('creates a missing table outside the transaction, and deletes old rows', async () => {
    await pool.query('DROP TABLE IF EXISTS nestjs_locked_fence');
    const failure = new Error('Declined');
    const creditAndFail = (db: Queryable) =>
      locks.withLock(id, () => addOne(db), FENCE).then(() => Promise.reject(failure));
    await expect(runTransaction(creditAndFail)).rejects.toBe(failure);
    await pool.query(getFenceTableSql(isPostgres() ? 'postgres' : 'mysql'));
    await pool.query("UPDATE nestjs_locked_fence SET updated_at = '2020-01-01'");

    await otherLocks.withLock('other', () => addOne(pool), FENCE);
    await waitUntil(async () => (await pool.query('SELECT token FROM nestjs_locked_fence')).length === 1);
    expect(await readBalance()).toBe(1);
  });
});

const MYSQL_LIBRARIES = { prismaMariaDb, queryRunner };

describe.each(
  Object.entries({ typeorm, prisma, prisma8, drizzleLibrary, kysely, knex, sequelize, mikroOrm, ...MYSQL_LIBRARIES }),
)('through %s', (name, library) => {
  it('two apps on separate Redis servers lose no update', async () => {
    const servers = (await Promise.all([startRedis(), startRedis()])).map(closeAfterTest);
    const { app } = await startApp(
      { redis: servers[0].url, transactions: undefined, fence: true },
      library.metadata((name in MYSQL_LIBRARIES ? mariaDb : postgres).url),
    );
    const apps = await Promise.all([getLockService(app), startIsolatedApp({ redis: servers[1].url, fence: true })]);
    const ledger = app.get(Ledger);
    await ledger.open(id);
    const addOne = async () => ledger.write(id, (await ledger.read(id)) + 1);
    const isLost = (error: Error) => [error, error.cause].some((each) => each instanceof LockLostError);
    const credit = (index: number) =>
      apps[index % 2]
        .withLock(id, () => ledger.transaction(addOne))
        .then(
          () => 1,
          (error: Error) => (isLost(error) ? 0 : Promise.reject(error)),
        );

    const successCount = (await runConcurrently(40, credit)).filter(Boolean).length;
    expect([await ledger.read(id), successCount > 0]).toEqual([successCount, true]);
  });
});

describe('a usage error names', () => {
  const connect = async (url = postgres.url) => {
    const client = new pg.Client(url);
    registerCleanup(() => client.end());
    await client.connect();
    return client;
  };

  it('permits, which the default passes over', async () => {
    const locks = await startIsolatedApp(FENCE);
    await expect(locks.withLock(id, () => {}, { ...FENCE, permits: 2 })).rejects.toThrow(/"permits"/);
    const client = await connect();
    await runConcurrently(2, () => locks.withLock(id, () => client.query('VACUUM wallet'), { permits: 2 }));
  });

  it('transactions: false', async () => {
    const locks = await startIsolatedApp({ transactions: false });
    await expect(locks.withLock(id, () => {}, FENCE)).rejects.toThrow(/transactions: false/);
  });

  it('a statement that PostgreSQL runs in no transaction, and a stream outside of one', async () => {
    const [locks, client] = await Promise.all([startIsolatedApp(FENCE), connect()]);
    const readStream = () => client.query(new QueryStream('SELECT 1 AS one')).toArray();
    await expect(locks.withLock(id, () => client.query('VACUUM wallet'))).rejects.toThrow(
      /cannot run in the transaction/,
    );
    await expect(locks.withLock(id, readStream)).rejects.toThrow(/Run a stream or a cursor in a transaction/);
    await client.query('BEGIN');
    expect(await locks.withLock(id, readStream)).toEqual([{ one: 1 }]);
    await client.query('COMMIT');
  });

  it.each(['REPEATABLE READ', 'SERIALIZABLE'])('a %s snapshot that is older than the raise', async (level) => {
    const [locks, client] = await Promise.all([startIsolatedApp(FENCE), connect()]);
    await client.query(`BEGIN ISOLATION LEVEL ${level}`);
    await client.query('SELECT 1');
    await expect(locks.withLock(id, () => client.query('DELETE FROM wallet WHERE false'))).rejects.toThrow(
      /older than the fence/,
    );
    await client.query('ROLLBACK');
  });

  it('a missing right', async () => {
    await postgres.query(
      'DROP TABLE IF EXISTS nestjs_locked_fence; CREATE ROLE limited LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC',
    );
    const [locks, client] = await Promise.all([
      startIsolatedApp(FENCE),
      connect(postgres.url.replace('postgres@', 'limited@')),
    ]);
    const select = () => locks.withLock(id, () => client.query('SELECT 1'));
    await expect(select()).rejects.toThrow(/permission denied for schema.*getFenceTableSql\('postgres'\)/);
    await postgres.query(
      `${getFenceTableSql('postgres')}; GRANT SELECT, INSERT, UPDATE, DELETE ON nestjs_locked_fence TO limited`,
    );
    await select();
  });

  it('MongoDB, and a library on a driver that is not observed', async () => {
    const client = closeAfterTest(await new MongoClient(closeAfterTest(await startMongo()).url).connect());
    const db = drizzle(new (await initSqlJs()).Database());
    const options = { store: new MemoryLockStore(), transactions: undefined, fence: true };
    const { locks } = await startApp(options, { providers: [{ provide: 'db', useValue: db }] });
    await expect(locks.withLock(id, () => client.db().collection('wallet').findOne())).rejects.toThrow(/uses MongoDB/);
    await expect(locks.withLock(id, () => db.values(sql`select 7`))).rejects.toThrow(/uses a driver of drizzle-orm/);
    expect(await locks.withLock(id, () => db.values(sql`select 7`), { fence: false })).toEqual([[7]]);
  });
});

it('logs an error for a fenced handle that has seen no statement', async () => {
  await (await (await startIsolatedApp()).acquire(id, FENCE)).release();
  expect(errors).toEqual([expect.stringMatching(/released without a fenced statement.*lock\.reenter/)]);
});
