import { validateOptions, type OptionRule } from '../../util/option-rules.js';

export const DEFAULT_TABLE = 'nestjs_locked';

/** Names that mean the same in every character set and SQL mode, and on every file system. */
export const TABLE_NAME_RULE: OptionRule = {
  expected: 'a name of up to 64 lower-case letters, digits, _ or -, which may follow a database name and a dot',
  accepts: (value) => typeof value === 'string' && /^([\w$-]{1,64}\.)?[a-z\d_-]{1,64}$/.test(value),
};

/** Options of `lockTableSql`. */
export interface LockTableOptions {
  /** The table that holds the locks, or `database.table`. Default: `'nestjs_locked'`. */
  table?: string;
}

/** Quotes a name that `tableName` accepts. */
export function quoteTable(table: string): string {
  return `\`${table.replace('.', '`.`')}\``;
}

/** The statement that creates the table of `MySqlLockStore`, for a migration. It is safe to run again. */
export function lockTableSql(options?: LockTableOptions): string {
  validateOptions(options, new Map([['table', TABLE_NAME_RULE]]), 'lockTableSql');
  return `CREATE TABLE IF NOT EXISTS ${quoteTable(options?.table ?? DEFAULT_TABLE)} (
  lock_key VARBINARY(2048) NOT NULL PRIMARY KEY,
  version VARBINARY(32) NOT NULL,
  value LONGBLOB NOT NULL,
  expires_at BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`;
}
