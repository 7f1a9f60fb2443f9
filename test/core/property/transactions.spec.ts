// PROPERTY_RUNS sets the number of scenarios, and PROPERTY_SEED picks other ones.
import { randomUUID } from 'node:crypto';
import { setImmediate as waitForImmediate } from 'node:timers/promises';
import * as fc from 'fast-check';
import { LockLostError, type LockService, MemoryLockStore } from 'nestjs-locked';
import pg from 'pg';
import { type PostgresServer, startPostgres } from '../../../tools/servers/postgres.js';
import { waitUntil } from '../../../tools/servers/wait-until.js';
import { isHeld, registerCleanup, startApp } from '../../support/apps.js';
import { revokeLock } from '../../transactions/cases.js';
import { WALLET_TABLE } from '../../transactions/ledger.js';

const parameters = { numRuns: Number(process.env.PROPERTY_RUNS ?? 60), seed: Number(process.env.PROPERTY_SEED ?? 1) };

/** The ways in which a transaction adds 1 under the lock. */
const step = fc.constantFrom('call', 'handle', 'after an await', 'parallel', 'nested', 'listener', 'undone savepoint');

const transaction = fc.record({
  app: fc.nat(1),
  steps: fc.array(step, { minLength: 1, maxLength: 4 }),
  isInsideLock: fc.constantFrom(false, false, true),
  end: fc.constantFrom('commit', 'commit', 'commit', 'rollback', 'lose the lock'),
});

type Plan = typeof transaction extends fc.Arbitrary<infer Value> ? Value : never;

let postgres: PostgresServer;

beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.query(WALLET_TABLE);
});
afterAll(() => postgres.stop());

/** Runs concurrent transactions on one row, and counts the additions that they commit. */
class TransactionRunner {
  readonly id = randomUUID();
  readonly listeners: Promise<void>[] = [];
  committedCount = 0;

  constructor(
    private readonly pool: pg.Pool,
    private readonly apps: LockService[],
  ) {}

  async run(plan: Plan): Promise<void> {
    const locks = this.apps[plan.app];
    const outcome = plan.isInsideLock ? locks.withLock(this.id, () => this.transact(plan)) : this.transact(plan);
    if (plan.end === 'lose the lock') await expect(outcome).rejects.toThrow(LockLostError);
    else await outcome;
  }

  private async transact({ app, steps, end, isInsideLock }: Plan) {
    const locks = this.apps[app];
    const client = await this.pool.connect();
    let count = 0;
    const addOne = async () => {
      const { rows } = await client.query('SELECT balance FROM wallet WHERE id = $1', [this.id]);
      await client.query('UPDATE wallet SET balance = $2 WHERE id = $1', [this.id, rows[0].balance + 1]);
      count++;
    };
    const credit = () => locks.withLock(this.id, addOne);
    const runners = {
      call: credit,
      handle: async () => {
        // A handle does not re-enter a running body.
        if (isInsideLock) return credit();
        const lock = await locks.acquire(this.id);
        await addOne().finally(() => lock.release());
      },
      'after an await': () => waitForImmediate().then(credit),
      parallel: () => Promise.all([credit(), credit()]),
      nested: () => locks.withLock(this.id, async () => (await credit(), addOne())),
      listener: () =>
        locks.withLock(this.id, () => {
          const listener = this.transact({ app, steps: ['call'], end: 'commit', isInsideLock: false });
          // A transaction that began under a lock is rolled back with it.
          const isExpected = (error: unknown) => end === 'lose the lock' && error instanceof LockLostError;
          this.listeners.push(
            listener.catch((error: unknown) => (isExpected(error) ? undefined : Promise.reject(error))),
          );
          return addOne();
        }),
      async 'undone savepoint'() {
        await client.query('SAVEPOINT step');
        await credit();
        await client.query('ROLLBACK TO SAVEPOINT step');
        count--;
      },
    };
    try {
      await client.query('BEGIN');
      for (const name of steps) await runners[name]();
      if (end === 'lose the lock') await locks.withLock(this.id, (lock) => revokeLock(locks, lock)).catch(() => {});
      await client.query(end === 'rollback' ? 'ROLLBACK' : 'COMMIT');
      if (end === 'commit') this.committedCount += count;
    } finally {
      client.release();
    }
  }
}

it('loses no update in random transactions that are begun by hand, and releases every lock', async () => {
  const pool = new pg.Pool({ connectionString: postgres.url, max: 40 });
  registerCleanup(() => pool.end());
  const store = new MemoryLockStore();
  const apps = await Promise.all([0, 1].map(async () => (await startApp({ store, transactions: undefined })).locks));

  const property = fc.asyncProperty(
    fc.array(transaction, { minLength: 1, maxLength: 6, size: 'max' }),
    async (plans) => {
      const runner = new TransactionRunner(pool, apps);
      await pool.query('INSERT INTO wallet VALUES ($1, 0)', [runner.id]);
      await Promise.all(plans.map((plan) => runner.run(plan)));
      await Promise.all(runner.listeners);

      const { rows } = await pool.query('SELECT balance FROM wallet WHERE id = $1', [runner.id]);
      expect(rows).toEqual([{ balance: runner.committedCount }]);
      await waitUntil(async () => !(await isHeld(apps[0], runner.id)));
    },
  );
  await fc.assert(property, { ...parameters, endOnFailure: true });
});
