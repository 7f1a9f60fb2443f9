import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod } from '../intercept.js';
import { createBeginInterceptor, runCallbackInScope } from './interceptors.js';

interface Kysely {
  readonly isTransaction: boolean;
  getExecutor(): { readonly adapter: object };
  transaction(): object;
  startTransaction?(): object;
}

export const KYSELY: Integration = {
  packageName: 'kysely',
  // Before 0.29, there are two builds.
  commonJsModules: { 'dist/cjs/kysely.js': instrumentModule },
  esModules: { 'dist/index.js': instrumentModule, 'dist/esm/index.js': instrumentModule },
  clients: [
    {
      members: ['withoutPlugins', 'selectFrom', 'introspection'],
      // These methods only create builders.
      instrument: (db: Kysely) => db.isTransaction || instrumentBuilders(db.transaction(), db.startTransaction?.()),
      findUnobservedMethod: (db: Kysely) =>
        /^(Postgres|Mysql)/.test(db.getExecutor().adapter.constructor.name)
          ? undefined
          : [db.getExecutor(), 'provideConnection'],
    },
  ],
};

function instrumentModule(classes: {
  TransactionBuilder: ExportedClass;
  ControlledTransactionBuilder?: ExportedClass;
}): void {
  instrumentBuilders(classes.TransactionBuilder.prototype, classes.ControlledTransactionBuilder?.prototype);
}

function instrumentBuilders(callbackBuilder: object, controlledBuilder: object | undefined): void {
  interceptMethod(callbackBuilder, 'execute', runCallbackInScope);
  if (controlledBuilder) interceptMethod(controlledBuilder, 'execute', createBeginInterceptor('kysely'));
}
