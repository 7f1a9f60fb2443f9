import { type NewRecord, RecordLockStore, type RecordTable } from 'nestjs-locked/store';
import type { Pool } from 'pg';

export const CREATE_TABLE = 'CREATE TABLE locks (key bytea PRIMARY KEY, version text, value text, expires_at bigint)';

export function createTable(pool: Pool): RecordTable {
  const bytes = (key: string) => Buffer.from(key);
  const columns = (record: NewRecord) => [bytes(record.key), record.version, record.value, record.expiresAt];
  const write = async (sql: string, rows: unknown[][]) => {
    const results = await Promise.all(rows.map((row) => pool.query(sql, row)));
    return results.filter(({ rowCount }) => rowCount === 1).length;
  };
  return {
    async read(keys) {
      const { rows } = await pool.query(
        `SELECT floor(extract(epoch FROM now()) * 1000) AS now, key, version, value
         FROM (SELECT 1) AS clock LEFT JOIN locks ON key = ANY($1)`,
        [keys.map(bytes)],
      );
      const records = rows.filter((row) => row.key).map((row) => ({ ...row, key: row.key.toString() }));
      return { now: Number(rows[0].now), records };
    },
    insert: (records) =>
      write('INSERT INTO locks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING', records.map(columns)),
    update: (records) =>
      write(
        'UPDATE locks SET version = $2, value = $3, expires_at = $4 WHERE key = $1 AND version = $5',
        records.map((record) => [...columns(record), record.expected]),
      ),
    async keys(start, limit) {
      const sql = 'SELECT key FROM locks WHERE key >= $1 ORDER BY key LIMIT $2';
      return (await pool.query(sql, [bytes(start), limit])).rows.map((row) => row.key.toString());
    },
    deleteExpired: (time) => pool.query('DELETE FROM locks WHERE expires_at < $1', [time]),
  };
}

export const createStore = (pool: Pool) => new RecordLockStore(() => createTable(pool));
