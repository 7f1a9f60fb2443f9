import type { Collection, Db, Filter, MongoBulkWriteError } from 'mongodb';
import type { NewRecord, RecordsRead, RecordTable, RecordUpdate } from '../kit/record-table.js';

const DUPLICATE_KEY = 11_000;

/** The maximum number of documents in one `deleteMany`. */
const SWEEP_PAGE_SIZE = 2_000;

/** These override the client's settings. */
const READ_OPTIONS = {
  readPreference: 'primary',
  readConcern: { level: 'local' },
  raw: false,
  promoteValues: true,
} as const;

interface LockDocument {
  _id: string;
  version: string;
  value: string;
  expiresAt: Date;
}

/** The kit's records as documents. */
export class MongoTable implements RecordTable {
  private readonly collection: Collection<LockDocument>;
  private isClosed = false;

  constructor(
    private readonly db: Db,
    name: string,
    timeoutMs: number,
    private readonly isClientOwned: boolean,
  ) {
    // An election could undo a write that only a minority has. No `timeoutMS`: with it, driver 6.11 omits all of this.
    const writeConcern = { w: 'majority', journal: true, wtimeoutMS: timeoutMs } as const;
    this.collection = db.collection(name, { ...READ_OPTIONS, writeConcern });
  }

  /** Rejects with the driver's error, unless the table is closed meanwhile. */
  async connect(): Promise<void> {
    await this.db.client.connect().catch((error: unknown) => this.isClosed || Promise.reject(error));
  }

  async read(keys: readonly string[]): Promise<RecordsRead> {
    const pipeline = [{ $match: { _id: { $in: keys } } }, { $project: { version: 1, value: 1, now: '$$NOW' } }];
    const found = await this.runWithReconnect(() =>
      this.collection.aggregate<LockDocument & { now: Date }>(pipeline).toArray(),
    );
    const now = found[0]?.now ?? (await this.getServerTime());
    return { now: now.getTime(), records: found.map(({ _id, version, value }) => ({ key: _id, version, value })) };
  }

  async insert(records: readonly NewRecord[]): Promise<number> {
    const documents = records.map((record) => ({ _id: record.key, ...toDocumentFields(record) }));
    try {
      return (await this.collection.insertMany(documents, { ordered: false })).insertedCount;
    } catch (error) {
      if (!hasOnlyDuplicates(error)) throw error;
      return error.result.insertedCount;
    }
  }

  async update(records: readonly RecordUpdate[]): Promise<number> {
    const updates = records.map((record) => ({
      replaceOne: { filter: { _id: record.key, version: record.expected }, replacement: toDocumentFields(record) },
    }));
    return (await this.collection.bulkWrite(updates, { ordered: false })).matchedCount;
  }

  keys(start: string, limit: number): Promise<string[]> {
    return this.findKeys({ _id: { $gte: start } }, limit);
  }

  async deleteExpired(time: number): Promise<void> {
    const expiresAt = { $lt: new Date(time) };
    for (let after: string | undefined = ''; after !== undefined;) {
      const keys = await this.findKeys({ _id: { $gt: after }, expiresAt }, SWEEP_PAGE_SIZE);
      if (keys.length > 0) await this.collection.deleteMany({ _id: { $in: keys }, expiresAt });
      after = keys.at(SWEEP_PAGE_SIZE - 1);
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    if (this.isClientOwned) await this.db.client.close();
  }

  private async findKeys(filter: Filter<LockDocument>, limit: number): Promise<string[]> {
    const options = { projection: { _id: 1 }, sort: { _id: 1 }, limit } as const;
    return (await this.runWithReconnect(() => this.collection.find(filter, options).toArray())).map(({ _id }) => _id);
  }

  private async getServerTime(): Promise<Date> {
    const { readPreference, raw } = READ_OPTIONS;
    return (await this.db.command({ hello: 1 }, { readPreference, raw })).localTime as Date;
  }

  /** A client auto-connects only once. If that attempt failed, this reconnects it and repeats `request`. */
  private async runWithReconnect<T>(request: () => Promise<T>): Promise<T> {
    try {
      return await request();
    } catch (error) {
      if ((error as Error).name !== 'MongoTopologyClosedError' || this.isClosed) throw error;
      await this.db.client.connect();
      return request();
    }
  }
}

function toDocumentFields({ version, value, expiresAt }: NewRecord): Omit<LockDocument, '_id'> {
  return { version, value, expiresAt: new Date(expiresAt) };
}

/** True if the only errors of an insert are duplicate keys, and its write concern was met. */
function hasOnlyDuplicates(error: unknown): error is MongoBulkWriteError {
  const { code, result } = error as Partial<MongoBulkWriteError>;
  if (code !== DUPLICATE_KEY || !result || result.getWriteConcernError()) return false;
  return result.getWriteErrors().every((failure) => failure.code === DUPLICATE_KEY);
}
