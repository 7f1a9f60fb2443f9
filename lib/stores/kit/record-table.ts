/** One key's stored record. Only the kit interprets it. */
export interface StoredRecord {
  /** Prefix and key. It may be empty or hold any character, NUL included, and must be compared byte for byte. */
  readonly key: string;
  /** At most 32 characters of `[\w.-]`. Unique among all writes of all keys. */
  readonly version: string;
  /** JSON. */
  readonly value: string;
}

/** A record to write. */
export interface NewRecord extends StoredRecord {
  /** For `deleteExpired`, in whole ms since 1970. Nothing else may delete the record, such as a TTL of the server's. */
  readonly expiresAt: number;
}

/** A record that replaces a stored one. */
export interface RecordUpdate extends NewRecord {
  /** The version that the stored record must have. */
  readonly expected: string;
}

/** The result of `RecordTable.read`. */
export interface RecordsRead {
  /** The server's time during the request, in whole ms since 1970. */
  readonly now: number;
  /** The records that exist, in any order. */
  readonly records: readonly StoredRecord[];
}

/**
 * One app's access to the record storage: all that `RecordLockStore` needs of a database.
 *
 * A call has at most 100 records, each of a different key. Each record must be written atomically and durably; the call as
 * a whole need not be atomic. Counts must be exact: a call that cannot tell what it wrote rejects.
 */
export interface RecordTable {
  /** Reads the latest records of the keys, never a replica's, and the server's time. */
  read(keys: readonly string[]): Promise<RecordsRead>;
  /** Adds each record whose key has none, and counts those that it added. */
  insert(records: readonly NewRecord[]): Promise<number>;
  /** Replaces each record that has the `expected` version, and counts those that it replaced. */
  update(records: readonly RecordUpdate[]): Promise<number>;
  /** The first `limit` keys from `start` on, `start` included, in the order of their UTF-8 bytes. */
  keys(start: string, limit: number): Promise<readonly string[]>;
  /** Deletes the records whose `expiresAt` is less than `time`. */
  deleteExpired(time: number): Promise<unknown>;
  /** Frees what the table has opened, promptly even if the server is down. */
  close?(): Promise<unknown>;
}
