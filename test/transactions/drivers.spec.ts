import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate as waitForImmediate } from 'node:timers/promises';
import {
  currentLock,
  LockBusyError,
  type LockHandle,
  LockLostError,
  LockReentryError,
  type LockService,
  LockUsageError,
  MemoryLockStore,
} from 'nestjs-locked';
import pLimit3 from 'p-limit3';
import { type MySqlServer, startMariaDb } from '../../tools/servers/mysql.js';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { createGate, errors, isHeld, registerCleanup, startApp, waitForWaiters, warnings } from '../support/apps.js';
import { revokeLock, runConcurrently } from './cases.js';
import { WALLET_TABLE } from './ledger.js';
import * as clients from './sql-clients.js';

type Queryable = Pick<clients.SqlConnection, 'query'>;

let postgres: PostgresServer;
let mariaDb: MySqlServer;

beforeAll(async () => {
  [postgres, mariaDb] = await Promise.all([startPostgres(), startMariaDb()]);
  await Promise.all([postgres.query(WALLET_TABLE), mariaDb.query(WALLET_TABLE)]);
});
afterAll(() => Promise.all([postgres.stop(), mariaDb.stop()]));

describe.each([
  ['pg', clients.createPgPool, false],
  ['postgres.js', clients.createPostgresJsPool, false],
  ['mysql2', clients.createMysql2Pool, true],
  ['mariadb', clients.createMariadbPool, true],
])('%s', (_name, createPool, isMySql) => {
  const getServer = () => (isMySql ? mariaDb : postgres);
  let locks: LockService;
  let pool: clients.SqlPool;
  let id: string;

  function openPool(size: number) {
    const newPool = createPool(getServer().url, size);
    registerCleanup(() => newPool.close());
    return newPool;
  }

  beforeEach(async () => {
    pool = openPool(10);
    ({ locks } = await startApp({ store: new MemoryLockStore(), transactions: undefined }));
    id = randomUUID();
    await pool.query(`INSERT INTO wallet VALUES ('${id}', 0)`);
  });

  const readBalance = async (db: Queryable = pool, clause = '') =>
    (await db.query(`SELECT balance FROM wallet WHERE id = '${id}' ${clause}`))[0].balance;
  const writeBalance = (db: Queryable, value: number) =>
    db.query(`UPDATE wallet SET balance = ${value} WHERE id = '${id}'`);
  const addOne = async (db: Queryable) => writeBalance(db, (await readBalance(db)) + 1);
  const credit = (db: Queryable, options = {}) => locks.withLock('a', async () => void (await addOne(db)), options);
  const waitUntilReleased = () => waitUntil(async () => !(await isHeld(locks, 'a')));

  async function runTransaction<T>(work: (db: clients.SqlConnection) => Promise<T>, begin = ['BEGIN']) {
    const db = await pool.connect();
    try {
      for (const statement of begin) await db.query(statement);
      const result = await work(db);
      await db.query('COMMIT');
      return result;
    } catch (error) {
      await db.query('ROLLBACK').catch(() => {});
      throw error;
    } finally {
      await db.release();
    }
  }

  async function reserveConnection() {
    const db = await pool.connect();
    registerCleanup(() => db.release());
    return db;
  }

  describe('a lock', () => {
    it('is released at once after statements outside a transaction', async () => {
      await credit(pool);
      expect(await isHeld(locks, 'a')).toBe(false);
    });

    it('is retained by a transaction that began in its body', async () => {
      const db = await reserveConnection();
      await locks.withLock('a', () => db.query('/* comment */ START TRANSACTION').then(() => addOne(db)));
      expect(await isHeld(locks, 'a')).toBe(true);
      await db.query('COMMIT');
      await waitUntilReleased();
    });

    it('is released by COMMIT AND CHAIN, and retained again by the next transaction', async () => {
      await runTransaction(async (db) => {
        await credit(db);
        await db.query('COMMIT AND CHAIN');
        await waitUntilReleased();
        await credit(db);
        expect(await isHeld(locks, 'a')).toBe(true);
      });
      await waitUntilReleased();
    });

    it('is retained through a failed statement and a rollback to a savepoint', async () => {
      await runTransaction(async (db) => {
        await credit(db);
        await db.query('SAVEPOINT s');
        await expect(db.query('SELECT unknown_column FROM wallet')).rejects.toThrow(/unknown_column/);
        await db.query('ROLLBACK TO SAVEPOINT s');
        expect(await isHeld(locks, 'a')).toBe(true);
        await credit(db);
      });
      expect(await readBalance()).toBe(2);
    });

    it('is retained by a transaction whose statements are sent without waiting for each other', async () => {
      const db = await reserveConnection();
      await Promise.all([db.query('SELECT 1'), db.query('BEGIN'), db.query('SELECT 2'), credit(db)]);
      expect(await isHeld(locks, 'a')).toBe(true);
      await Promise.all([db.query('COMMIT'), db.query('BEGIN'), db.query('SELECT 3')]);
      await waitUntilReleased();
      await db.query('ROLLBACK');
    });

    it('cannot be transferred before the commit', () =>
      runTransaction(async (db) => {
        const transfer = (lock: LockHandle) => addOne(db).then(() => lock.transfer({ within: 1_000 }));
        await expect(locks.withLock('a', transfer)).rejects.toThrow(/before this transaction commits/);
      }));

    it('is released when the connection dies', async () => {
      const db = await reserveConnection();
      const [{ pid }] = await db.query(`SELECT ${isMySql ? 'CONNECTION_ID()' : 'pg_backend_pid()'} AS pid`);
      await db.query('BEGIN');
      await credit(db);
      await (isMySql ? mariaDb.query(`KILL ${pid}`) : postgres.query(`SELECT pg_terminate_backend(${pid})`));
      await waitUntilReleased();
      expect(errors).toEqual([]);
    });

    it('is lost after one ttl in a transaction that is never ended, which then cannot commit', async () => {
      const db = await reserveConnection();
      await db.query('BEGIN');
      await credit(db, { ttl: 400 });
      await waitUntilReleased();
      expect(errors).toEqual([expect.stringMatching(/idle for 400 ms without a commit or a rollback/)]);
      await expect(db.query('COMMIT')).rejects.toThrow(LockLostError);
      expect(await readBalance(db)).toBe(0);
    });

    it('outlasts its ttl in a transaction that is not idle', async () => {
      await runTransaction(async (db) => {
        await credit(db, { ttl: 600 });
        await db.query(isMySql ? 'SELECT SLEEP(1)' : 'SELECT pg_sleep(1)');
      });
      expect(await readBalance()).toBe(1);
    });
  });

  describe('under a lost lock', () => {
    const commits = isMySql
      ? ['commit', 'COMMIT AND CHAIN', 'BEGIN', 'CREATE TABLE IF NOT EXISTS other (a int)', 'SELECT 1; COMMIT']
      : ['commit', 'END', 'COMMIT AND CHAIN', '-- comment\nCOMMIT', "SELECT ';'; COMMIT;"];

    it.each(commits)('%j rolls back, and leaves the connection without a transaction', async (commit) => {
      const db = await reserveConnection();
      await db.query('BEGIN');
      const [lock] = await locks.withLock('a', () => addOne(db).then(() => [currentLock()]));
      await revokeLock(locks, lock);
      await db.query("SELECT '; COMMIT'");
      await expect(db.query(commit)).rejects.toThrow(LockLostError);

      await addOne(db);
      expect(await readBalance()).toBe(1);
    });

    it('the statements of other callers on a saturated pool are not refused', async () => {
      pool = openPool(2);
      const lostCalls = runConcurrently(10, (index) =>
        locks
          .withLock(`lost:${index}`, async (lock) => {
            await revokeLock(locks, lock);
            await runConcurrently(5, () => pool.query('SELECT 1'));
            await runTransaction(addOne);
          })
          .catch((error: unknown) => error),
      );
      await runConcurrently(20, () => runTransaction(credit));
      expect(await lostCalls).toEqual(Array(10).fill(expect.any(LockLostError)));
      expect(await readBalance()).toBe(20);
    });
  });

  describe('concurrent transactions lose no update', () => {
    it('with two calls each, on a saturated pool', async () => {
      pool = openPool(3);
      const creditAfterAwait = (db: Queryable) => waitForImmediate().then(() => credit(db));
      await runConcurrently(20, () => runTransaction((db) => creditAfterAwait(db).then(() => creditAfterAwait(db))));
      expect(await readBalance()).toBe(40);
    });

    it('with parallel calls in each', async () => {
      await runConcurrently(10, () => runTransaction((db) => runConcurrently(3, () => credit(db))));
      expect(await readBalance()).toBe(30);
    });

    it('when one synchronous loop begins all of them', async () => {
      const connections = await runConcurrently(8, reserveConnection);
      await runConcurrently(8, async (index) => {
        const db = connections[index];
        await db.query('BEGIN');
        await credit(db);
        await credit(db);
        await db.query('COMMIT');
      });
      expect(await readBalance()).toBe(16);
    });

    it('as parallel branches of one holder', async () => {
      const creditTwice = async (db: Queryable) => (await credit(db), credit(db));
      await locks.withLock('a', async () => void (await runConcurrently(8, () => runTransaction(creditTwice))));
      expect(await readBalance()).toBe(16);
    });

    it("through a queue that runs a job in another job's async context", async () => {
      const limit = pLimit3(4);
      await runConcurrently(40, () => runTransaction((db) => limit(() => credit(db))));
      expect(await readBalance()).toBe(40);
    });

    it.each(['before', 'after'])(
      "when a holder's listeners have their own, and lock %s its body ends",
      async (order) => {
        const listeners: Promise<unknown>[] = [];
        const bodyEnd = createGate();
        let beginCount = 0;
        const listen = () =>
          runTransaction(async (db) => {
            beginCount++;
            if (order === 'after') await bodyEnd.opened;
            await credit(db);
          });
        await runTransaction(async (db) => {
          await locks.withLock('a', async () => {
            listeners.push(listen(), listen());
            await addOne(db);
            await waitUntil(() => beginCount === 2);
          });
          bodyEnd.open();
        });
        await Promise.all(listeners);
        expect(await readBalance()).toBe(3);
      },
    );
  });

  describe('a call that re-enters on a hint', () => {
    it('waits for the commit before it uses another connection', async () => {
      let listener!: Promise<void>;
      await runTransaction(async (db) => {
        await credit(db);
        const entered = createGate();
        listener = locks.withLock('a', async () => (entered.open(), void (await addOne(pool))));
        await entered.opened;
        await db.query(isMySql ? 'SELECT SLEEP(0.05)' : 'SELECT pg_sleep(0.05)');
      });
      await listener;
      expect(await readBalance()).toBe(2);
    });

    it('fails if the transaction awaits it meanwhile', async () => {
      const outcome = runTransaction((db) => credit(db).then(() => credit(pool, { wait: 100 })));
      await expect(outcome).rejects.toThrow(LockReentryError);
      expect([await readBalance(), warnings]).toEqual([0, [expect.stringMatching(/on another connection/)]]);
    });
  });

  it('a repeated call without a hint names locks.scope, in which it re-enters', async () => {
    const db = await reserveConnection();
    const runDetached = <T>(work: () => Promise<T>) => waitForImmediate().then(work);
    const creditTwice = async () => {
      await runDetached(() => db.query('BEGIN'));
      await runDetached(() => credit(db));
      await runDetached(() => credit(db, { wait: 100 })).finally(() => db.query('COMMIT'));
    };
    await expect(creditTwice()).rejects.toThrow(LockBusyError);
    expect(warnings).toEqual([expect.stringContaining('locks.scope()')]);
    await locks.scope(creditTwice);
    expect(await readBalance()).toBe(3);
  });

  describe('a handle', () => {
    it('is kept until the commit, and can be acquired again meanwhile', async () => {
      await runConcurrently(20, () =>
        runTransaction(async (db) => {
          for (let count = 0; count < 2; count++) {
            const lock = await locks.acquire('a');
            await addOne(db).finally(() => lock.release());
          }
        }),
      );
      expect(await readBalance()).toBe(40);
    });

    it('is kept until the commit if a helper function has acquired it', async () => {
      await runTransaction(async (db) => {
        const lock = await waitForImmediate().then(() => locks.acquire('a'));
        await addOne(db);
        await lock.release();
        expect(await isHeld(locks, 'a')).toBe(true);
      });
      await waitUntilReleased();
    });

    it('prevents the commit of a later transaction once it is lost, until its release', async () => {
      const lock = await locks.acquire('a');
      await revokeLock(locks, lock);
      await expect(runTransaction(addOne)).rejects.toThrow(LockLostError);
      await lock.release();
      await runTransaction(addOne);
      expect(await readBalance()).toBe(1);
    });

    it('does not affect the parallel branches of its caller', async () => {
      const outcomes = await runConcurrently(5, async (index) => {
        await using lock = await locks.acquire(`key:${index}`);
        if (index === 0) await revokeLock(locks, lock);
        return await runTransaction((db) => db.query('SELECT 1')).then(() => 'committed', String);
      });
      expect(outcomes).toEqual([expect.stringContaining('LockLostError'), ...Array(4).fill('committed')]);
    });

    it('does not reach the requests of a server that starts to listen after it', async () => {
      await using lock = await locks.acquire('a');
      const server = createServer((_request, response) => {
        runTransaction(addOne).then(
          () => response.end('committed'),
          (error) => response.end(String(error)),
        );
      });
      await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
      registerCleanup(() => server[Symbol.asyncDispose]());
      await revokeLock(locks, lock);
      const response = await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
      expect(await response.text()).toBe('committed');
    });
  });

  describe('a snapshot that is older than the lock', () => {
    const beginAt = (level: string) =>
      isMySql ? [`SET TRANSACTION ISOLATION LEVEL ${level}`, 'BEGIN'] : [`BEGIN ISOLATION LEVEL ${level}`];
    const readThenCredit = (db: Queryable) => readBalance(db).then(() => credit(db));
    const setDefault = (level: string) =>
      `SET SESSION ${isMySql ? '' : 'CHARACTERISTICS AS '}TRANSACTION ISOLATION LEVEL ${level}`;

    it('refuses a plain read under REPEATABLE READ, and names the remedies', async () => {
      const outcome = runTransaction(readThenCredit, beginAt('REPEATABLE READ'));
      await expect(outcome).rejects.toThrow(LockUsageError);
      expect(warnings).toEqual([expect.stringMatching(/first read.*READ COMMITTED.*FOR UPDATE/)]);
    });

    it("follows the session's default, and a change of it", async () => {
      pool = openPool(1);
      const getOutcome = (begin: string[]) =>
        runTransaction(readThenCredit, begin).then(
          () => 'allowed',
          () => 'refused',
        );
      expect(await getOutcome(['BEGIN'])).toBe(isMySql ? 'refused' : 'allowed');
      expect(await getOutcome([setDefault('READ COMMITTED'), 'BEGIN'])).toBe('allowed');
      expect(await getOutcome([setDefault('REPEATABLE READ'), 'BEGIN'])).toBe('refused');
      expect(await getOutcome(beginAt('READ COMMITTED'))).toBe('allowed');
      expect(await getOutcome(['BEGIN'])).toBe('refused');
    });

    it('loses no update under READ COMMITTED', async () => {
      await runConcurrently(20, () => runTransaction(readThenCredit, beginAt('READ COMMITTED')));
      expect(await readBalance()).toBe(20);
    });

    it('allows a locking read', async () => {
      const readLatest = async (db: Queryable) => {
        await readBalance(db);
        return locks.withLock('a', () => readBalance(db, 'FOR UPDATE'));
      };
      expect(await runTransaction(readLatest, beginAt('REPEATABLE READ'))).toBe(0);
    });

    it('is not older than a lock that the call re-enters', async () => {
      await locks.withLock('a', () => runTransaction(readThenCredit, beginAt('REPEATABLE READ')));
      expect(await readBalance()).toBe(1);
    });
  });

  if (isMySql) {
    it('with autocommit off, concurrent transactions lose no update', async () => {
      const creditTwice = async (db: Queryable) => (await credit(db), credit(db));
      await runConcurrently(20, () => runTransaction(creditTwice, ['SET autocommit = 0']));
      expect(await mariaDb.query('SELECT balance FROM wallet WHERE id = ?', [id])).toEqual([{ balance: 40 }]);
    });

    it('an implicit commit releases the lock to a waiter', async () => {
      const db = await reserveConnection();
      const waiter = waitUntil(() => isHeld(locks, 'a')).then(() => credit(pool));
      await db.query('BEGIN');
      await credit(db);
      await waitForWaiters(locks, 'a');
      await db.query('CREATE TABLE IF NOT EXISTS other (a int)');
      await waiter;
      expect(await readBalance()).toBe(2);
    });
  }
});
