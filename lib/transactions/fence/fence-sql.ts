import { LockUsageError } from '../../errors.js';
import type { Dialect } from '../statements/sql-text.js';

/** The maximum size of a key with its prefix. Both servers can index it. */
export const MAX_FENCE_KEY_BYTES = 2_048;

/** A row is deleted this long after its last raise or refresh. */
const RETENTION_HOURS = 24;

const SWEEP_PAGE_SIZE = 1_000;

const TABLE_NAME = 'nestjs_locked_fence';

/** A row of the table. `key` and `owner` are hexadecimal, so no text of the user ever appears in a statement. */
export interface FenceRow {
  readonly key: string;
  readonly token: number;
  readonly owner: string;
}

/**
 * Returns the statement that creates the table of `fence: true`, for a migration. It can be run repeatedly.
 *
 * @param dialect `'mysql'` is also for MariaDB.
 */
export function getFenceTableSql(dialect: 'postgres' | 'mysql'): string {
  if (dialect === 'postgres' || dialect === 'mysql') return new FenceSql(dialect).createTable();
  throw new LockUsageError("getFenceTableSql: the dialect must be 'postgres' or 'mysql'.");
}

/** Builds the statements on the fence's table. Its name is qualified, because a session can change its default schema. */
export class FenceSql {
  readonly table: string;
  private readonly isPostgres: boolean;

  /** @param database The MySQL database of the connection's settings. */
  constructor(dialect: Dialect, database?: string) {
    this.isPostgres = dialect === 'postgres';
    const schema = this.isPostgres ? 'public' : database && `\`${database.replaceAll('`', '``')}\``;
    this.table = schema ? `${schema}.${TABLE_NAME}` : TABLE_NAME;
  }

  createTable(): string {
    const [key, owner, time, engine] = this.isPostgres
      ? ['bytea', 'bytea', 'timestamptz', '']
      : [`VARBINARY(${MAX_FENCE_KEY_BYTES})`, 'VARBINARY(512)', 'DATETIME', ' ENGINE = InnoDB ROW_FORMAT = DYNAMIC'];
    return `CREATE TABLE IF NOT EXISTS ${this.table} (
  lock_key ${key} PRIMARY KEY,
  token bigint NOT NULL,
  owner ${owner} NOT NULL,
  updated_at ${time} NOT NULL
)${engine}`;
  }

  /** Stores each row whose token is strictly greater than the stored one. Rows are locked in the order of their keys. */
  raise(rows: readonly FenceRow[]): string {
    const values = rows
      .toSorted((a, b) => (a.key < b.key ? -1 : 1))
      .map(({ key, token, owner }) => `(${this.toBytes(key)}, ${token}, ${this.toBytes(owner)}, ${this.now})`);
    const columns = `(lock_key, token, owner, updated_at) VALUES ${values.join()}`;
    // MySQL assigns from left to right, so the token is last.
    return this.isPostgres
      ? `BEGIN ISOLATION LEVEL READ COMMITTED; INSERT INTO ${this.table} AS fence ${columns} ON CONFLICT (lock_key)
         DO UPDATE SET token = excluded.token, owner = excluded.owner, updated_at = excluded.updated_at
         WHERE fence.token < excluded.token; COMMIT`
      : `INSERT INTO ${this.table} ${columns} ON DUPLICATE KEY UPDATE
         owner = IF(token < VALUES(token), VALUES(owner), owner),
         updated_at = IF(token < VALUES(token), VALUES(updated_at), updated_at),
         token = GREATEST(token, VALUES(token))`;
  }

  /** Never inserts: a row that was deleted may have had a greater token. */
  refresh({ key, token }: FenceRow): string {
    return `UPDATE ${this.table} SET updated_at = ${this.now} WHERE lock_key = ${this.toBytes(key)} AND token = ${token}`;
  }

  /** Selects rows for `parseFenceRow`. A shared row lock delays the next raise until the transaction has ended. */
  select(keys: readonly string[], locksRows: boolean): string {
    const lockClause = this.isPostgres ? 'FOR SHARE' : 'LOCK IN SHARE MODE';
    return `${this.selectColumns} WHERE ${this.matchKeys(keys)} ORDER BY lock_key ${locksRows ? lockClause : ''}`;
  }

  selectExpired(): string {
    return `${this.selectColumns} WHERE ${this.isExpired} LIMIT ${SWEEP_PAGE_SIZE}`;
  }

  /** Deletes by primary key, so that it locks no other row. */
  deleteExpired(keys: readonly string[]): string {
    return `DELETE FROM ${this.table} WHERE ${this.matchKeys(keys)} AND ${this.isExpired}`;
  }

  private get now(): string {
    return this.isPostgres ? 'now()' : 'UTC_TIMESTAMP()';
  }

  private get isExpired(): string {
    return `updated_at < ${this.now} - INTERVAL '${RETENTION_HOURS}' HOUR`;
  }

  /** One text column, which the row shapes and type parsers of the app's connection leave intact. */
  private get selectColumns(): string {
    const [key, owner] = ['lock_key', 'owner'].map((name) =>
      this.isPostgres ? `encode(${name}, 'hex')` : `HEX(${name})`,
    );
    return `SELECT CONCAT(${key}, ' ', token, ' ', ${owner}) AS fence FROM ${this.table}`;
  }

  private matchKeys(keys: readonly string[]): string {
    return `lock_key IN (${keys.map((key) => this.toBytes(key)).join()})`;
  }

  private toBytes(hex: string): string {
    return this.isPostgres ? `decode('${hex}', 'hex')` : `X'${hex}'`;
  }
}

/** Converts a result row of `FenceSql.select`. */
export function parseFenceRow(row: object): FenceRow {
  const [key, token, owner] = String(Object.values(row)[0]).toLowerCase().split(' ');
  return { key, token: Number(token), owner };
}
