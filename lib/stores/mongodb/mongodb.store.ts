import { type Db, MongoClient } from 'mongodb';
import { LockUsageError } from '../../errors.js';
import { validateOptions, type OptionRule } from '../../util/option-rules.js';
import { RecordLockStore } from '../kit/record.store.js';
import { MongoTable } from './mongodb-table.js';

/** Options of `MongoLockStore`. */
export interface MongoLockStoreOptions {
  /** The collection that holds the locks. Default: `'nestjs_locked'`. */
  collection?: string;
}

/** A `MongoClient` or a `Db`, by its shape: Mongoose brings its own copy of the driver, with types of its own. */
export type MongoSource = { db(): unknown; startSession(): unknown } | { readonly databaseName: string };

const COLLECTION_NAME_RULE: OptionRule = {
  expected: 'a name of up to 120 letters, digits, _ - or ., that starts with neither a dot nor "system."',
  accepts: (value) => typeof value === 'string' && /^(?!\.|system\.)[\w.-]{1,120}$/.test(value),
};

/** Keeps locks as leases in a MongoDB collection, on the server's clock. Every write waits for a majority. */
export class MongoLockStore extends RecordLockStore {
  /** @param database A URL, or your own client or database. Your client is never closed. */
  constructor(database: string | MongoSource, options?: MongoLockStoreOptions) {
    const source = typeof database === 'string' && database.trim() ? validateUrl(database) : resolveDatabase(database);
    validateOptions(options, new Map([['collection', COLLECTION_NAME_RULE]]), 'MongoLockStore');
    const { collection = 'nestjs_locked' } = options ?? {};
    super((context) => {
      const { storeTimeout } = context;
      if (typeof source !== 'string') return new MongoTable(source, collection, storeTimeout, false);
      const timeouts = {
        connectTimeoutMS: storeTimeout,
        serverSelectionTimeoutMS: storeTimeout,
        socketTimeoutMS: storeTimeout,
      };
      const table = new MongoTable(new MongoClient(source, timeouts).db(), collection, storeTimeout, true);
      // Calls time out before the driver reports its server selection error, so log it here.
      table
        .connect()
        .catch((error: Error) => context.warn(`MongoDB cannot be reached: ${JSON.stringify(error.message)}`));
      return table;
    });
  }
}

function resolveDatabase(source: unknown): Db {
  const { db, databaseName } = Object(source) as Partial<MongoClient & Db>;
  if (typeof db === 'function') return (source as MongoClient).db();
  if (typeof databaseName === 'string') return source as Db;
  throw new LockUsageError(
    'MongoLockStore needs a mongodb:// URL, a MongoClient or a Db. Is an environment variable unset? ' +
      'With Mongoose, pass connection.db once it has connected.',
  );
}

/** No message repeats the URL, which may hold a password. The driver's would. */
function validateUrl(input: string): string {
  const url = input.trim().replace(/^[\w+]+:/, (scheme) => scheme.toLowerCase());
  try {
    new MongoClient(url);
    return url;
  } catch {
    throw new LockUsageError(
      'A MongoDB URL must look like mongodb://user:password@host:27017/database, with only options that the driver ' +
        'knows. Percent-encode any : / ? # [ ] @ or % in its password.',
    );
  }
}
