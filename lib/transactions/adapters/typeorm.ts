import { assertContextHeld } from '../../core/context/section.js';
import { runTransactionInScope } from '../../core/context/transaction-scope.js';
import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod, type Method } from '../intercept.js';
import { createBeginInterceptor, runCallbackInScope, unwrapLockError } from './interceptors.js';
import { isTypeOrmTransactionalCallback, waitForContextCommit } from './typeorm-transactional.js';

interface DataSource {
  readonly options: { readonly type: string };
  readonly manager: object;
}

/** Outside a transaction, each of these methods runs in one of its own, with the entity's subscribers. */
const PERSISTENCE_METHODS = ['save', 'remove', 'softRemove', 'recover'];

const OBSERVED_TYPES = ['postgres', 'cockroachdb', 'mysql', 'mariadb', 'mongodb'];

/** Each driver has its own class of query runner. */
const instrumentedRunnerClasses = new WeakSet<object>();

export const TYPEORM: Integration = {
  packageName: 'typeorm',
  commonJsModules: {
    'data-source/DataSource.js': ({ DataSource }: Record<string, ExportedClass>) =>
      instrumentDataSource(DataSource.prototype),
    'entity-manager/EntityManager.js': ({ EntityManager }: Record<string, ExportedClass>) =>
      instrumentManager(EntityManager.prototype),
  },
  clients: [
    {
      members: ['createEntityManager', 'getRepository', 'manager', 'entityMetadatas'],
      instrument(dataSource: DataSource) {
        instrumentDataSource(dataSource);
        instrumentManager(dataSource.manager);
      },
      findUnobservedMethod: (dataSource: DataSource) =>
        isDriverObserved(dataSource) ? undefined : [dataSource, 'createQueryRunner'],
    },
  ],
};

function isDriverObserved({ options }: DataSource): boolean {
  return OBSERVED_TYPES.includes(options.type);
}

/** Data sources, repositories and typeorm-transactional all call the manager. */
function instrumentManager(manager: object): void {
  interceptMethod(manager, 'transaction', function (proceed, args) {
    const start = (): unknown =>
      runCallbackInScope(
        proceed,
        args,
        (scope) => (scope.allowsContextReentry = args.some(isTypeOrmTransactionalCallback)),
      );
    const commit = isInTransaction(this) ? undefined : waitForContextCommit();
    return commit ? commit.then(start) : start();
  });
  for (const method of PERSISTENCE_METHODS) {
    interceptMethod(manager, method, function (proceed, args) {
      return isInTransaction(this)
        ? proceed(...args)
        : runTransactionInScope(() => proceed(...args) as Promise<unknown>);
    });
  }
}

function instrumentDataSource(dataSource: object): void {
  interceptMethod<DataSource>(dataSource, 'createQueryRunner', function (proceed, args) {
    const runner = proceed(...args) as object;
    if (instrumentedRunnerClasses.has(runner.constructor)) return runner;
    instrumentedRunnerClasses.add(runner.constructor);
    if (isDriverObserved(this)) {
      interceptMethod(runner, 'startTransaction', createBeginInterceptor('typeorm'));
      interceptMethod(runner, 'query', unwrapLockError);
    } else interceptMethod(runner, 'commitTransaction', checkLocksBeforeCommit);
    return runner;
  });
}

async function checkLocksBeforeCommit(commit: Method, args: unknown[]): Promise<unknown> {
  assertContextHeld();
  return await commit(...args);
}

function isInTransaction({ queryRunner }: { queryRunner?: { isTransactionActive: boolean } }): boolean {
  return queryRunner?.isTransactionActive === true;
}
