import { ReflectMetadataProvider } from '@mikro-orm/decorators/legacy';
import { type EntityManager, MikroORM } from '@mikro-orm/postgresql';
import connectKnex, { type Knex } from 'knex';
import { CompiledQuery, Kysely, PostgresDialect } from 'kysely';
import mariadb, { type PoolConnection } from 'mariadb';
import mysql from 'mysql2/promise';
import pg from 'pg';
import postgres from 'postgres';
import postgres3 from 'postgres3';
import { QueryTypes, Sequelize, type Transaction } from 'sequelize';
import { DataSource, type QueryRunner } from 'typeorm';
import { CallbackLedger, type Library, provideLedger } from '../ledger.js';
import { Wallet } from './mikro-orm.js';

/** A client that runs plain SQL, in `tx` if that is given. */
interface SqlClient<Tx> {
  query(text: string, tx: Tx | undefined): PromiseLike<unknown>;
  runTransaction<T>(work: (tx: Tx) => Promise<T>): Promise<T>;
  close(): Promise<unknown>;
}

/** The client is in a closure, like one at module level, so no search of the providers finds it. */
function createLibrary<Tx>(connect: (url: string) => SqlClient<Tx> | Promise<SqlClient<Tx>>): Library {
  const metadata = (url: string) => {
    const connecting = connect(url);
    let client: SqlClient<Tx>;

    class SqlLedger extends CallbackLedger<Tx> {
      onModuleInit = async () => void (client = await connecting);
      open = async (id: string) => client.query(`INSERT INTO wallet (id, balance) VALUES ('${id}', 0)`, undefined);
      write = async (id: string, balance: number) =>
        client.query(`UPDATE wallet SET balance = ${balance} WHERE id = '${id}'`, this.tx);
      transaction = <T>(work: () => Promise<T>) => client.runTransaction(this.callback(work));
      onApplicationShutdown = () => client.close();

      async read(id: string) {
        const rows = await client.query(`SELECT balance FROM wallet WHERE id = '${id}'`, this.tx);
        return (rows as { balance: number }[])[0].balance;
      }
    }
    return { providers: [provideLedger(SqlLedger)] };
  };
  return { metadata, savepoints: false };
}

/** Runs `work` in a transaction that has begun, as the docs of each library do. */
async function complete<T>(work: () => Promise<T>, commit: () => unknown, rollback: () => unknown, release = () => {}) {
  try {
    const result = await work();
    await commit();
    return result;
  } catch (error) {
    await rollback();
    throw error;
  } finally {
    await release();
  }
}

export const pgByHand = createLibrary<pg.PoolClient>((connectionString) => {
  const pool = new pg.Pool({ connectionString });
  return {
    query: async (text, tx) => (await (tx ?? pool).query(text)).rows,
    close: () => pool.end(),
    async runTransaction(work) {
      const client = await pool.connect();
      await client.query('BEGIN');
      return complete(
        () => work(client),
        () => client.query('COMMIT'),
        () => client.query('ROLLBACK'),
        () => client.release(),
      );
    },
  };
});

const createPostgresJsLibraries = (connect: typeof postgres) => ({
  callback: createLibrary<postgres.TransactionSql>((url) => {
    const sql = connect(url, { onnotice() {} });
    return {
      query: (text, tx) => (tx ?? sql).unsafe(text),
      close: () => sql.end(),
      runTransaction: <T>(work: (tx: postgres.TransactionSql) => Promise<T>) => sql.begin(work) as Promise<T>,
    };
  }),
  reserved: createLibrary<postgres.ReservedSql>((url) => {
    const sql = connect(url, { onnotice() {} });
    return {
      query: (text, tx) => (tx ?? sql).unsafe(text),
      close: () => sql.end(),
      async runTransaction(work) {
        const tx = await sql.reserve();
        await tx`BEGIN`;
        return complete(
          () => work(tx),
          () => tx`COMMIT`,
          () => tx`ROLLBACK`,
          () => tx.release(),
        );
      },
    };
  }),
});

export const postgresJs = createPostgresJsLibraries(postgres);
const version3 = createPostgresJsLibraries(postgres3 as unknown as typeof postgres);

/** The package is installed under an alias, so it is found only through a client. */
export const postgresJs3 = {
  callback: addVersion3Client(version3.callback),
  reserved: addVersion3Client(version3.reserved),
};

function addVersion3Client(library: Library): Library {
  const provider = { provide: 'postgres3', useValue: postgres3() };
  return { ...library, metadata: (url) => ({ providers: [...library.metadata(url).providers!, provider] }) };
}

async function runMySqlTransaction<Tx extends mysql.PoolConnection | PoolConnection, T>(
  tx: Tx,
  work: (tx: Tx) => Promise<T>,
) {
  await tx.beginTransaction();
  return complete(
    () => work(tx),
    () => tx.commit(),
    () => tx.rollback(),
    () => tx.release(),
  );
}

export const mysql2ByHand = createLibrary<mysql.PoolConnection>((url) => {
  const pool = mysql.createPool(url);
  return {
    query: async (text, tx) => (await (tx ?? pool).execute(text))[0],
    close: () => pool.end(),
    runTransaction: async (work) => runMySqlTransaction(await pool.getConnection(), work),
  };
});

export const mariadbByHand = createLibrary<PoolConnection>((url) => {
  const pool = mariadb.createPool(url.replace(/^mysql/, 'mariadb'));
  return {
    query: (text, tx) => (tx ?? pool).query(text),
    close: () => pool.end(),
    runTransaction: async (work) => runMySqlTransaction(await pool.getConnection(), work),
  };
});

export const queryRunner = createLibrary<QueryRunner>(async (url) => {
  const dataSource = await new DataSource({
    type: url.startsWith('postgres') ? 'postgres' : 'mysql',
    url,
  }).initialize();
  return {
    query: (text, tx) => (tx?.manager ?? dataSource).query(text),
    close: () => dataSource.destroy(),
    async runTransaction(work) {
      const runner = dataSource.createQueryRunner();
      await runner.connect();
      await runner.startTransaction();
      return complete(
        () => work(runner),
        () => runner.commitTransaction(),
        () => runner.rollbackTransaction(),
        () => runner.release(),
      );
    },
  };
});

export const knexByHand = createLibrary<Knex.Transaction>((connection) => {
  const db = connectKnex({ client: 'pg', connection });
  return {
    query: async (text, tx) => (await (tx ?? db).raw(text)).rows,
    close: () => db.destroy(),
    async runTransaction(work) {
      const trx = await db.transaction();
      return complete(
        () => work(trx),
        () => trx.commit(),
        () => trx.isCompleted() || trx.rollback(),
      );
    },
  };
});

export const sequelizeByHand = createLibrary<Transaction>((url) => {
  const db = new Sequelize(url, { logging: false });
  return {
    query: (text, transaction) =>
      db.query(text, { transaction, type: /^SELECT/.test(text) ? QueryTypes.SELECT : undefined }),
    close: () => db.close(),
    async runTransaction(work) {
      const transaction = await db.transaction();
      // Sequelize rejects a rollback after a commit, even after one that has failed.
      return complete(
        () => work(transaction),
        () => transaction.commit(),
        () => transaction.rollback().catch(() => {}),
      );
    },
  };
});

const connectKysely = (connectionString: string) => {
  const db = new Kysely<object>({ dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString }) }) });
  const query = async (text: string, tx?: Kysely<object>) =>
    (await (tx ?? db).executeQuery(CompiledQuery.raw(text))).rows;
  return { db, query, close: () => db.destroy() };
};

export const kyselyByHand = createLibrary<Kysely<object>>((url) => {
  const { db, ...client } = connectKysely(url);
  return {
    ...client,
    async runTransaction(work) {
      const trx = await db.startTransaction().execute();
      return complete(
        () => work(trx),
        () => trx.commit().execute(),
        () => trx.rollback().execute(),
      );
    },
  };
});

export const kyselyAtModuleLevel = createLibrary<Kysely<object>>((url) => {
  const { db, ...client } = connectKysely(url);
  return { ...client, runTransaction: (work) => db.transaction().execute(work) };
});

export const mikroOrmByHand = createLibrary<EntityManager>(async (clientUrl) => {
  const orm = await MikroORM.init({ clientUrl, entities: [Wallet], metadataProvider: ReflectMetadataProvider });
  return {
    query: (text, tx) => (tx ?? orm.em.fork()).execute(text),
    close: () => orm.close(),
    async runTransaction(work) {
      const em = orm.em.fork();
      await em.begin();
      return complete(
        () => work(em),
        () => em.commit(),
        () => em.rollback(),
      );
    },
  };
});
