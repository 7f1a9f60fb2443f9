import type { Pool } from 'pg';
import { LockStoreError } from 'nestjs-locked';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import { startPgBouncer, startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect } from '../support/apps.js';
import { cleanUp, createUserPool } from './clients.js';

let server: PostgresServer;
let bouncer: PostgresServer;

beforeAll(async () => {
  server = await startPostgres({ settings: { default_transaction_isolation: 'repeatable read' } });
  bouncer = await startPgBouncer(server, { settings: { default_pool_size: 2 } });
});
afterEach(cleanUp);
afterAll(async () => {
  await bouncer.stop();
  await server.stop();
});

const startApp = (database: string | Pool) => connect({ store: new PostgresLockStore(database) });

it('leaves a pool of 2 behind PgBouncer free for the app while 100 callers wait', async () => {
  await server.query('CREATE TABLE counters AS SELECT id, 0 AS value FROM generate_series(0, 49) id');
  const pool = createUserPool({ connectionString: bouncer.url, max: 2 });
  const [locks, elsewhere] = await Promise.all([startApp(pool), startApp(bouncer.url)]);
  const keys = Array.from({ length: 50 }, (_, id) => `counter:${id}`);
  const blocker = await elsewhere.acquire(keys);

  const increment = async (id: number) => {
    const { rows } = await pool.query('SELECT value FROM counters WHERE id = $1', [id]);
    await pool.query('UPDATE counters SET value = $2 WHERE id = $1', [id, rows[0].value + 1]);
  };
  const waiters = [...keys, ...keys].map((key, index) =>
    locks.withLock(key, () => increment(index % keys.length), { wait: 40_000 }),
  );
  await waitUntil(async () => (await elsewhere.inspect('counter:49')).waiting > 0);

  // The app can have both connections at once, and the waiters go on when one is back.
  const [first, second] = await Promise.all([pool.connect(), pool.connect()]);
  first.release();
  await blocker.release();
  await Promise.all(waiters);
  second.release();
  expect(await server.query('SELECT DISTINCT value FROM counters')).toEqual([{ value: 2 }]);
});

it('fails calls while the server is down, and keeps a lock through the crash', async () => {
  const [locks, elsewhere] = await Promise.all([startApp(server.url), startApp(server.url)]);
  const lock = await locks.acquire('order:1');
  await server.crash();
  await expect(elsewhere.tryAcquire('order:1')).rejects.toThrow(LockStoreError);

  await server.restart();
  expect(await elsewhere.tryAcquire('order:1')).toBeNull();
  lock.assertHeld();
  await lock.release();
  expect(await elsewhere.withLock('order:1', (next) => next.fencingToken)).toBeGreaterThan(lock.fencingToken);
});
