import { LockUsageError } from '../../errors.js';
import type { NewRecord, RecordsRead, RecordTable, RecordUpdate } from '../kit/record-table.js';
import type { Database } from './database.js';
import { lockTableSql, quoteTable } from './schema.js';

/** Unlike `UNIX_TIMESTAMP(NOW())`, this is right in the hour that a time zone repeats. */
const NOW = `TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000`;

/** The maximum number of rows in one DELETE. */
const SWEEP_PAGE_SIZE = 1_000;

/**
 * The kit's records as rows. Every write names its rows by their primary key, so that it locks no others, and takes them
 * in the order of that key, so that deadlocks are rare.
 */
export class MySqlTable implements RecordTable {
  private readonly table: string;
  private creation?: Promise<unknown>;

  constructor(
    private readonly database: Database,
    private readonly name: string,
    private readonly canCreate: boolean,
  ) {
    this.table = quoteTable(name);
  }

  async read(keys: readonly string[]): Promise<RecordsRead> {
    const rows = await this.select(
      `SELECT NULL, CAST(@@read_only AS BINARY), CAST(${NOW} AS BINARY) UNION ALL
       SELECT lock_key, version, value FROM ${this.table} WHERE lock_key IN (${encodeLiterals(keys)}) LIMIT ${keys.length + 1}`,
    );
    const records = rows.map(([key, version, value]) => ({ key, version, value }));
    const clock = records.find(({ key }) => key === undefined)!;
    // The setting does not bind a privileged user.
    if (clock.version !== '0' && clock.version !== 'OFF') {
      this.database.discardIdleConnections();
      throw new Error('The MySQL server is read_only, so it is not the primary');
    }
    return { now: Number(clock.value), records: records.filter((record) => record !== clock) };
  }

  insert(records: readonly NewRecord[]): Promise<number> {
    const rows = records.map(
      ({ key, version, value, expiresAt }) => `(${encodeLiterals([key, version, value])},${expiresAt})`,
    );
    return this.execute(
      `INSERT IGNORE INTO ${this.table} (lock_key, version, value, expires_at) VALUES ${rows.sort().join()}`,
    );
  }

  update(records: readonly RecordUpdate[]): Promise<number> {
    const expected = encodeLiterals(records.map((record) => record.expected));
    const selectByVersion = (values: string): string => `ELT(FIELD(version, ${expected}), ${values})`;
    // A version belongs to one key, so it picks the row's new values. It is the last to change.
    return this.execute(
      `UPDATE ${this.table} FORCE INDEX (PRIMARY) SET
         value = ${selectByVersion(encodeLiterals(records.map(({ value }) => value)))},
         expires_at = ${selectByVersion(records.map(({ expiresAt }) => expiresAt).join())},
         version = ${selectByVersion(encodeLiterals(records.map(({ version }) => version)))}
       WHERE lock_key IN (${encodeLiterals(records.map(({ key }) => key))}) AND version IN (${expected})`,
    );
  }

  keys(start: string, limit: number): Promise<string[]> {
    return this.selectKeys(`lock_key >= ${encodeLiteral(start)}`, limit);
  }

  async deleteExpired(time: number): Promise<void> {
    const expired = `expires_at < ${time}`;
    // Only this form of DELETE takes an index hint.
    const deletion = `DELETE ${this.table} FROM ${this.table} FORCE INDEX (PRIMARY) WHERE ${expired}`;
    for (let after: string | undefined = ''; after !== undefined;) {
      const keys = await this.selectKeys(`lock_key > ${encodeLiteral(after)} AND ${expired}`, SWEEP_PAGE_SIZE);
      if (keys.length > 0) await this.execute(`${deletion} AND lock_key IN (${encodeLiterals(keys)})`);
      after = keys.at(SWEEP_PAGE_SIZE - 1);
    }
  }

  close(): Promise<void> {
    return this.database.close();
  }

  private async selectKeys(condition: string, limit: number): Promise<string[]> {
    const sql = `SELECT lock_key FROM ${this.table} WHERE ${condition} ORDER BY lock_key LIMIT ${limit}`;
    return (await this.select(sql)).map(([key]) => key);
  }

  /** Creates the table if it is missing. Writes need no such check, because a read follows every failed write. */
  private async select(sql: string): Promise<string[][]> {
    try {
      return await this.database.select(sql);
    } catch (error) {
      if (getErrorCode(error) === 'ER_NO_DB_ERROR') {
        throw new LockUsageError('MySqlLockStore needs a database: end its URL with /name, or set "database".');
      }
      if (getErrorCode(error) !== 'ER_NO_SUCH_TABLE') throw error;
      await (this.creation ??= this.createTable().finally(() => (this.creation = undefined)));
      return this.database.select(sql);
    }
  }

  private async createTable(): Promise<void> {
    const createMissingTableError = (reason: string): Error =>
      new LockUsageError(`The table of MySqlLockStore is missing, and ${reason}. Run lockTableSql() in a migration.`);
    if (!this.canCreate) throw createMissingTableError('"createTable" is false');
    await this.database.execute(lockTableSql({ table: this.name })).catch((error: unknown) => {
      throw getErrorCode(error) === 'ER_TABLEACCESS_DENIED_ERROR'
        ? createMissingTableError('its user may not create it')
        : error;
    });
  }

  /** A deadlock rolls the statement back, so it counts as a conflict, which the kit retries. */
  private execute(sql: string): Promise<number> {
    return this.database.execute(sql).catch((error: unknown) => {
      if (getErrorCode(error) === 'ER_LOCK_DEADLOCK') return 0;
      throw error;
    });
  }
}

/** A literal that means the same bytes in every character set and SQL mode. */
function encodeLiteral(text: string): string {
  return `X'${Buffer.from(text).toString('hex')}'`;
}

function encodeLiterals(texts: readonly string[]): string {
  return texts.map(encodeLiteral).join();
}

function getErrorCode(error: unknown): unknown {
  return (error as { code?: unknown }).code;
}
