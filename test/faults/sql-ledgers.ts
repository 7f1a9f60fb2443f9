import { startMySql } from '../../tools/servers/mysql.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { stopAll } from '../../tools/servers/server-process.js';
import type { History } from './history.js';

/** One statement writes the balance that its holder computed, and counts the credit. A lost update makes them differ. */
const CREATE_TABLE = 'CREATE TABLE ledger AS SELECT 0 AS balance, 0 AS credit_count';
const SELECT_TOTALS = 'SELECT credit_count AS accepted, balance AS sum FROM ledger';

/** Starts a PostgreSQL and a MySQL server, each with a ledger that the workers write with `fence: true`. */
export async function startSqlLedgers() {
  const [postgres, mysql] = await Promise.all([startPostgres(), startMySql()]);
  await Promise.all([postgres.query(CREATE_TABLE), mysql.query(CREATE_TABLE)]);
  return {
    urls: { postgres: postgres.url, mysql: mysql.url },
    stop: () => stopAll([postgres, mysql]),
    async readTotals(): Promise<History['sqlLedgers']> {
      type Totals = { accepted: number; sum: number };
      const [[PostgreSQL], [MySQL]] = await Promise.all([
        postgres.query<Totals>(SELECT_TOTALS),
        mysql.query<Totals>(SELECT_TOTALS),
      ]);
      return { PostgreSQL, MySQL };
    },
  };
}
