import { addBeginHint } from '../../core/context/hints.js';
import { bindLockContext } from '../../util/async-context.js';
import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod, type Method } from '../intercept.js';
import { findCommitError } from '../statements/commit-check.js';
import type { TransactionStatus } from '../statements/connection-driver.js';
import { ObservedConnection } from '../statements/observed-connection.js';
import { findUnverifiedReentry } from '../statements/reentry-check.js';
import { isUnrelatedStatement, Statement } from '../statements/statement.js';
import { PG_STATUSES } from './pg-responses.js';
import {
  type CreateClient,
  canUseOwnPool,
  openConnection,
  registerFactory,
  runInOwnPool,
} from './postgres-js-fence.js';
import { createQuery, getText, type Handler, type Query } from './postgres-js-query.js';

interface ConnectionState {
  readonly connection: ObservedConnection;
  /** The latest query, through whose handler this library sends its own. */
  query: Query;
}

const statesByBackend = new WeakMap<object, ConnectionState>();

/**
 * The driver reveals a query's connection only after it has sent it. This has the connection of each handler whose last
 * query was in a transaction, `undefined` for the others, and a promise during a probe.
 */
const statesByHandler = new WeakMap<Handler, ConnectionState | Promise<void> | undefined>();

/** The connections that were in a transaction after their last query. */
const openStates = new Set<ConnectionState>();

const handledQueries = new WeakSet<Query>();

export const POSTGRES_JS: Integration = {
  packageName: 'postgres',
  commonJsModules: { 'cjs/src/query.js': instrumentModule },
  esModules: {
    'src/index.js': ({ default: createClient }: { default: CreateClient }) =>
      instrumentClient(registerFactory(createClient)),
  },
  clients: [
    {
      members: ['unsafe', 'largeObject', 'PostgresError'],
      instrument: instrumentClient,
    },
  ],
};

/** A query that is not awaited is never sent. */
function instrumentClient(sql: { unsafe(text: string): object }): void {
  interceptMethod(sql.unsafe(''), 'handle', observeQuery);
}

function instrumentModule({ Query }: { Query: ExportedClass }): void {
  interceptMethod(Query.prototype, 'handle', observeQuery);
}

/** The driver calls `handle` on each `then`, and sends the query on the first. */
function observeQuery(this: Query, proceed: Method): void {
  if (this.executed || handledQueries.has(this)) return;
  const isIdle = statesByHandler.has(this.handler) && !statesByHandler.get(this.handler);
  if (isIdle && this.handler.name === 'handler' && isUnrelatedStatement(this.strings[0] ?? '')) return void proceed();
  handledQueries.add(this);
  const text = getText(this);
  if (!statesByHandler.get(this.handler) && canUseOwnPool(this, text))
    return runInOwnPool(this, () => sendQuery(this, text, proceed));
  sendQuery(this, text, proceed);
}

function sendQuery(query: Query, text: string, proceed: Method): void {
  if (!statesByHandler.has(query.handler) && dependsOnConnection(new Statement(text))) probeHandler(query);
  const state = statesByHandler.get(query.handler);
  if (state instanceof Promise) void state.then(() => submitQuery(query, text, proceed));
  else submitQuery(query, text, proceed);
}

function submitQuery(query: Query, text: string, proceed: Method): void {
  const knownState = statesByHandler.get(query.handler) as ConnectionState | undefined;
  if (knownState) knownState.query = query;
  const send = (statement: Statement): void => {
    knownState?.connection.start(statement);
    const hint = !knownState && statement.kind === 'begin' ? addBeginHint() : undefined;
    const end = bindLockContext((error?: unknown): void => {
      endQuery(query, statement, knownState, error);
      if (hint) hint.isPending = false;
    });
    const { resolve, reject } = query;
    query.resolve = (result) => (end(), resolve.call(query, result));
    query.reject = (error) => (end(error), reject.call(query, error));
    proceed();
  };
  // Outside a transaction, each statement has its own backlog, so that it cannot delay those of other callers.
  const { connection } = knownState ?? createState(query);
  const defer = (result: Promise<unknown>): void => void result.catch((error: unknown) => query.reject(error));
  connection.submit(text, { canDelayResult: false, send, defer });
}

function endQuery(query: Query, statement: Statement, knownState: ConnectionState | undefined, error: unknown): void {
  const state =
    knownState ?? (query.state && statesByBackend.getOrInsertComputed(query.state, () => createState(query)));
  if (!state || statement.hasEnded) return;
  const { connection } = state;
  if (!knownState) connection.start(statement);
  const inferredStatus: TransactionStatus | undefined = error && statement.beganTransaction ? 'failed' : undefined;
  connection.end(statement, query.connection ? PG_STATUSES[query.connection.status] : inferredStatus);
  const reset = (): void => (connection.reset(), void openStates.delete(state));
  if (query.connection?.closed || /^CONNECTION_/.test((error as { code?: string } | undefined)?.code ?? '')) reset();
  else if (statement.beganTransaction) query.connection?.lease?.closed.catch(reset);

  if (connection.transaction) openStates.add(state);
  else openStates.delete(state);
  // Version 3 sends the begin of `sql.begin` through the pool's handler.
  statesByHandler.set(query.handler, connection.transaction && !query.options.onexecute ? state : undefined);
}

/** True if the checks of `statement` have another result in some transaction than outside of one. */
function dependsOnConnection(statement: Statement): boolean {
  if (findUnverifiedReentry(statement, undefined) || (statement.fencedLocks.length > 0 && statement.kind !== 'begin'))
    return true;
  return (
    statement.kind === 'commit' &&
    openStates
      .values()
      .some(
        ({ connection: { transaction } }) => transaction?.fencedLocks.size || findCommitError(statement, transaction),
      )
  );
}

/** Finds the connection of the handler of `query` with an empty query. */
function probeHandler(query: Query): void {
  const probe = createQuery(query, '');
  probe.executed = true;
  const saveState = (): void => {
    const state = probe.state ? statesByBackend.get(probe.state) : undefined;
    statesByHandler.set(query.handler, state?.connection.transaction && state);
  };
  statesByHandler.set(query.handler, probe.then(saveState, saveState));
  probe.handler(probe);
}

function createState(query: Query): ConnectionState {
  const { options } = query.handler;
  const state: ConnectionState = {
    query,
    connection: new ObservedConnection({
      dialect: 'postgres',
      databaseId: `${options?.host[0]}:${options?.port[0]}/${options?.database}`,
      query: (text) => createQuery(state.query, text).execute(),
      openConnection: () => openConnection(state.query),
    }),
  };
  return state;
}
