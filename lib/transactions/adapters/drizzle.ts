import type { ExportedClass, Integration, ModuleInstrumenter } from '../integration.js';
import { interceptMethod } from '../intercept.js';
import { runCallbackInScope } from './interceptors.js';

const OBSERVED_CLASS_NAME = /^(NodePg|PostgresJs|MySql2|NodeCockroach|SingleStoreDriver)/;

const instrumentPostgres: ModuleInstrumenter = ({ PgDatabase }: Record<string, ExportedClass>) =>
  instrumentDatabase(PgDatabase.prototype);
const instrumentMySql: ModuleInstrumenter = ({ MySqlDatabase }: Record<string, ExportedClass>) =>
  instrumentDatabase(MySqlDatabase.prototype);

export const DRIZZLE: Integration = {
  packageName: 'drizzle-orm',
  commonJsModules: { 'pg-core/db.cjs': instrumentPostgres, 'mysql-core/db.cjs': instrumentMySql },
  esModules: { 'pg-core/db.js': instrumentPostgres, 'mysql-core/db.js': instrumentMySql },
  clients: [
    {
      members: ['$with', 'selectDistinct', 'insert'],
      instrument: instrumentDatabase,
      findUnobservedMethod: ({ constructor, session }: { constructor: object; session: object }) =>
        OBSERVED_CLASS_NAME.test(Reflect.get(constructor, Symbol.for('drizzle:entityKind')) as string)
          ? undefined
          : [session, 'prepareQuery'],
    },
  ],
};

/** A synchronous SQLite transaction must return its result at once, and cannot wait for a lock. */
function instrumentDatabase(database: object): void {
  interceptMethod(database, 'transaction', function (proceed, args) {
    return this.resultKind === 'sync' ? proceed(...args) : runCallbackInScope(proceed, args);
  });
}
