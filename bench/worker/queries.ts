// Compares two pools of each driver in one process. The methods of one bypass the hooks, as with `transactions: false`.
import mysql from 'mysql2/promise';
import { LockModule, LockService, MemoryLockStore } from 'nestjs-locked';
import pg from 'pg';
import { startApp } from '../implementations/nest.js';

type Operation = () => Promise<unknown>;
type Query = (text: string, values?: unknown[]) => Promise<unknown>;

/** The server schedules each connection differently, so a figure is taken over this many pairs of pools. */
const PAIR_COUNT = 16;
const SAMPLE_COUNT = 2_000;

const [postgresUrl, mysqlUrl] = process.argv.slice(2);

/** Runs the operations in rotation, so that noise affects each alike. Returns the median of each, in microseconds. */
async function measureMedians(operations: Operation[], count: number): Promise<number[]> {
  const samples = operations.map(() => new Float64Array(count));
  for (let index = 0; index < count; index++) {
    for (const [operationIndex, operation] of operations.entries()) {
      const startTime = performance.now();
      await operation();
      samples[operationIndex][index] = (performance.now() - startTime) * 1_000;
    }
  }
  return samples.map((durations) => durations.sort()[count >> 1]);
}

/** Makes the current method `name` an own property of `target`, which hides a hook that is installed later. */
function pinMethod(target: object, name: string): void {
  Reflect.set(target, name, Reflect.get(target, name));
}

async function createPgQuery(index: number): Promise<Query> {
  const pool = new pg.Pool({ connectionString: postgresUrl, max: 1, idleTimeoutMillis: 0 });
  const client = await pool.connect();
  if (index % 2 === 0) pinMethod(pool, 'connect');
  if (index % 2 === 0) pinMethod(client, 'query');
  client.release();
  return (text, values) =>
    pool.query(
      text.replace('?', () => '$1'),
      values,
    );
}

async function createMySqlQuery(index: number): Promise<Query> {
  const pool = mysql.createPool({ uri: mysqlUrl, connectionLimit: 1 });
  const connection = await pool.getConnection();
  if (index % 2 === 0) pinMethod(pool.pool, 'getConnection');
  if (index % 2 === 0) pinMethod(connection.connection, 'addCommand');
  connection.release();
  return (text, values) => pool.query(text, values);
}

const indexes = [...Array(PAIR_COUNT * 2).keys()];
const queriesByDriver = {
  pg: await Promise.all(indexes.map(createPgQuery)),
  mysql2: await Promise.all(indexes.map(createMySqlQuery)),
};
const locks = (await startApp(LockModule.forRoot({ store: new MemoryLockStore() }))).get(LockService);

for (const [driver, queries] of Object.entries(queriesByDriver)) {
  await queries[0]('CREATE TABLE product (id int PRIMARY KEY, name varchar(40), stock int)');
  await queries[0](`INSERT INTO product VALUES ${indexes.map((id) => `(${id}, 'Product ${id}', 10)`).join()}`);
  for (const text of ['SELECT 1 + ?', 'SELECT * FROM product WHERE id = ?']) {
    const operations = queries.map((query) => () => query(text, [1]));
    await measureMedians(operations, SAMPLE_COUNT / 5);
    const medians = await measureMedians(operations, SAMPLE_COUNT);
    const [plain, hooked] = [0, 1].map(
      (parity) => medians.reduce((sum, median, index) => sum + (index % 2 === parity ? median : 0), 0) / PAIR_COUNT,
    );
    const overhead = `${(hooked - plain).toFixed(1)} µs, ${((hooked / plain - 1) * 100).toFixed(1)}%`;
    console.log(`${driver}, ${text}: ${plain.toFixed(1)} µs outside any lock. The hooks add ${overhead}.`);
  }
}

for (const [driver, [, query]] of Object.entries(queriesByDriver)) {
  const sell = async (): Promise<void> => {
    await query('SELECT stock FROM product WHERE id = ?', [1]);
    await query('UPDATE product SET stock = stock - 1 WHERE id = ?', [1]);
  };
  // The pool has one connection.
  const sellInTransaction = (): Promise<unknown> =>
    query('BEGIN')
      .then(sell)
      .then(() => query('COMMIT'));
  for (const [name, body] of Object.entries({ 'in a transaction': sellInTransaction, 'without a transaction': sell })) {
    const operations = [false, true].map((fence) => () => locks.withLock('product', body, { fence }));
    const [plain, fenced] = await measureMedians(operations, SAMPLE_COUNT);
    console.log(
      `${driver}, a locked read and write ${name}: ${plain.toFixed()} µs, and ${fenced.toFixed()} µs with the fence.`,
    );
  }
}
process.exit();
