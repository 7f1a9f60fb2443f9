import mariadb from 'mariadb';
import mysql from 'mysql2/promise';
import pg from 'pg';
import postgres from 'postgres';

type Row = Record<string, number>;

/** One connection of a pool. */
export interface SqlConnection {
  query(text: string): Promise<Row[]>;
  release(): unknown;
}

/** A driver's pool, behind an interface that lets one test run on each driver. */
export interface SqlPool {
  query(text: string): Promise<Row[]>;
  connect(): Promise<SqlConnection>;
  close(): Promise<unknown>;
}

export function createPgPool(connectionString: string, max: number): SqlPool {
  const pool = new pg.Pool({ connectionString, max }).on('connect', (client) => client.on('error', () => {}));
  const query = (target: pg.Pool | pg.PoolClient) => (text: string) => target.query(text).then(({ rows }) => rows);
  return {
    query: query(pool.on('error', () => {})),
    connect: () => pool.connect().then((client) => ({ query: query(client), release: () => client.release() })),
    close: () => pool.end(),
  };
}

export function createPostgresJsPool(url: string, max: number): SqlPool {
  const sql = postgres(url, { max, onnotice() {} });
  const query = (target: Pick<postgres.Sql, 'unsafe'>) => (text: string) => target.unsafe<Row[]>(text).execute();
  return {
    query: query(sql),
    connect: () => sql.reserve().then((reserved) => ({ query: query(reserved), release: () => reserved.release() })),
    close: () => sql.end({ timeout: 0 }),
  };
}

export function createMysql2Pool(uri: string, connectionLimit: number): SqlPool {
  const pool = mysql.createPool({ uri, connectionLimit, multipleStatements: true });
  const query = (target: mysql.Connection) => (text: string) => target.query(text).then(([rows]) => rows as Row[]);
  return {
    query: query(pool),
    connect: () => pool.getConnection().then((each) => ({ query: query(each), release: () => each.release() })),
    close: () => pool.end().catch(() => {}),
  };
}

export function createMariadbPool(url: string, connectionLimit: number): SqlPool {
  const pool = mariadb.createPool(
    `${url.replace(/^mysql/, 'mariadb')}?connectionLimit=${connectionLimit}&multipleStatements=true`,
  );
  return {
    query: (text) => pool.query(text),
    async connect() {
      const connection = await pool.getConnection();
      return { query: (text) => connection.query(text), release: () => connection.release() };
    },
    close: () => pool.end(),
  };
}
