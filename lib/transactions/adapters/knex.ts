import { addBeginHint } from '../../core/context/hints.js';
import { assertContextHeld } from '../../core/context/section.js';
import { type CallbackGuard, runTransactionInScope } from '../../core/context/transaction-scope.js';
import { LockError } from '../../errors.js';
import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod, type Method } from '../intercept.js';

/** What Knex returns: an event emitter whose `then` and `catch` are those of `_promise`. */
interface KnexTransaction {
  _promise: Promise<unknown>;
}

/** What the callback gets. Its methods work unbound, as in `.then(trx.commit)`. */
interface Transactor {
  commit: Method;
  rollback: Method;
  /** Settles with the outcome of the transaction. */
  readonly executionPromise: Promise<unknown>;
}

const DIALECTS = [
  'postgres',
  'cockroachdb',
  'mysql',
  'mysql2',
  'mariadb',
  'mssql',
  'oracledb',
  'sqlite3',
  'better-sqlite3',
];

export const KNEX: Integration = {
  packageName: 'knex',
  // Each dialect overrides the method.
  commonJsModules: Object.fromEntries(
    DIALECTS.map((name) => [
      `lib/dialects/${name}/index.js`,
      ({ prototype }: ExportedClass) => instrumentClient(prototype),
    ]),
  ),
  clients: [
    {
      members: ['transactionProvider', 'withUserParams', 'client'],
      instrument: ({ client }: { client: object }) => instrumentClient(Reflect.getPrototypeOf(client) as object),
      findUnobservedMethod: ({ client }: { client: { driverName: string } }) =>
        /^(pg|mysql2|mariadb)$/.test(client.driverName) ? undefined : [client, 'acquireConnection'],
    },
  ],
};

function instrumentClient(client: object): void {
  interceptMethod(client, 'transaction', runKnexInScope);
}

/** Runs a Knex transaction in a scope, and returns Knex's own object. One that is begun by hand has a callback too. */
function runKnexInScope(proceed: Method, [callback, ...rest]: unknown[]): KnexTransaction {
  const hint = addBeginHint('knex');
  let transaction!: KnexTransaction;
  const outcome = runTransactionInScope((guard) => {
    transaction = proceed((trx: Transactor) => callGuarded(callback as Method, trx, guard), ...rest) as KnexTransaction;
    return transaction._promise.finally(() => (hint.isPending = false));
  });
  transaction._promise = outcome;
  return transaction;
}

/** Knex commits when a callback's promise resolves. One that returns no promise commits by hand, and must stay so. */
function callGuarded(callback: Method, trx: Transactor, guard: CallbackGuard): Promise<unknown> | undefined {
  guardCommit(trx);
  // For `await knex.transaction()`, the callback is the `resolve` function of a promise.
  if (callback.name === '' && String(callback).includes('[native code]')) rejectRefusedCommit(trx);
  let commitsByHand = false;
  const outcome = guard(() => {
    const result = callback(trx);
    commitsByHand = typeof (result as PromiseLike<unknown> | undefined)?.then !== 'function';
    return result;
  })();
  if (!commitsByHand) return outcome;
  outcome.catch(() => {});
  return undefined;
}

/** It rolls back rather than throws, because nothing would catch the error in `.then(trx.commit, trx.rollback)`. */
function guardCommit(trx: Transactor): void {
  const { commit } = trx;
  trx.commit = (value) => {
    try {
      assertContextHeld();
    } catch (error) {
      return trx.rollback(error);
    }
    return commit(value);
  };
}

/** Knex resolves a commit that has failed. */
function rejectRefusedCommit(trx: Transactor): void {
  const { commit } = trx;
  trx.commit = async (value) => {
    const result = await commit(value);
    await trx.executionPromise.catch((error: unknown) =>
      error instanceof LockError ? Promise.reject(error) : undefined,
    );
    return result;
  };
}
