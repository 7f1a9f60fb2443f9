import { EventEmitter } from 'node:events';
import { bindLockContext } from '../../util/async-context.js';
import { assertNotFenced } from '../fence/fence-check.js';
import type { OwnConnection } from '../fence/own-connection-pool.js';
import type { Integration } from '../integration.js';
import { bindCallbacks, interceptMethod, type Method } from '../intercept.js';
import { ObservedConnection } from '../statements/observed-connection.js';
import { isUnrelatedStatement, type Statement } from '../statements/statement.js';
import { isAutocommit, toErrorStatus, toTransactionStatus } from './mysql-status.js';

/** The internal class behind the promise and callback interfaces. */
interface Connection extends EventEmitter {
  connect(): Promise<unknown>;
  destroy(): void;
  readonly opts: { readonly host: string; readonly port: number; readonly database?: string };
  readonly info: { readonly status: number };
  /** `undefined` once the connection has closed. */
  readonly socket?: object;
  query(parameters: object, resolve: (rows: object[]) => void, reject: (error: unknown) => void): void;
}

interface Exports {
  createConnection(options: object): unknown;
  createPool(options: object): unknown;
}

/** Each takes the command's parameters first, and `resolve` and `reject` last. */
const STATEMENT_METHODS = ['query', 'prepareExecute', 'executePromise', 'batch', 'changeTransaction'];

const observedConnections = new WeakMap<Connection, ObservedConnection>();

/** The parameters of the commands in flight. Some of the methods pass theirs on to another. */
const sentParameters = new WeakSet<object>();

export const MARIADB: Integration = {
  packageName: 'mariadb',
  commonJsModules: { 'dist/promise.cjs': instrumentBundle, 'dist/callback.cjs': instrumentBundle },
  esModules: { 'promise.js': instrumentBundle },
  dependents: ['@prisma/adapter-mariadb', '@mikro-orm/mariadb'],
  // These keep the internal objects in private fields, so only their package can be instrumented.
  clients: [
    { members: ['importFile', 'batch', 'activeConnections'], instrument: () => {} },
    { members: ['importFile', 'batch', 'serverVersion'], instrument: () => {} },
  ],
};

function instrumentBundle(bundle: Exports): void {
  const connection = capturePrototype('changeTransaction', () => bundle.createConnection({}));
  for (const name of STATEMENT_METHODS) interceptMethod(connection, name, observeStatement);
  interceptMethod(connection, 'prepare', bindCallbacks);
  for (const name of ['addCommandEnable', 'addCommandEnablePipeline'])
    interceptMethod(connection, name, refuseFencedStream);
  // Called when the connection has closed. The driver removes all listeners of its socket.
  interceptMethod<Connection>(connection, 'clear', function (proceed) {
    observedConnections.get(this)?.reset();
    return proceed();
  });
  const pool = capturePrototype('getConnection', () => bundle.createPool({}));
  interceptMethod(pool, 'getConnection', bindCallbacks);
}

/**
 * Returns the prototype of the object with `member` that `create` constructs, because no bundle exports its class. The constructor adds a
 * listener before it connects, and is aborted there.
 */
function capturePrototype(member: string, create: () => unknown): object {
  const descriptor = Object.getOwnPropertyDescriptor(EventEmitter.prototype, 'on') as PropertyDescriptor;
  let prototype = {};
  EventEmitter.prototype.on = function <Emitter extends object>(this: Emitter): Emitter {
    if (!(member in this)) return this;
    prototype = Object.getPrototypeOf(this) as object;
    throw new Error('The construction is aborted.');
  };
  try {
    // This calls `create` synchronously.
    Promise.try(create).catch(() => {});
  } finally {
    Object.defineProperty(EventEmitter.prototype, 'on', descriptor);
  }
  return prototype;
}

function observeStatement(this: Connection, proceed: Method, args: unknown[]): unknown {
  const parameters = args[0] as { sql?: string };
  if (sentParameters.has(parameters) || !this.socket) return proceed(...args);
  const connection = observedConnections.getOrInsertComputed(this, createObservedConnection);
  if (isAutocommit(this.info.status) && connection.isIdle && isUnrelatedStatement(parameters.sql ?? ''))
    return bindCallbacks(proceed, args);
  const [resolve, reject] = (args.slice(-2) as Method[]).map(bindLockContext);

  const send = (statement: Statement): unknown => {
    const onOutcome = (error: unknown, deliver: () => unknown): void => {
      sentParameters.delete(parameters);
      connection.end(statement, error ? toErrorStatus(error) : toTransactionStatus(this.info.status));
      statement.settle(error, deliver, reject);
    };
    sentParameters.add(parameters);
    connection.start(statement);
    const onResult: Method = (...results) => onOutcome(undefined, () => resolve(...results));
    return proceed(...args.slice(0, -2), onResult, (error: unknown) => onOutcome(error, () => reject(error)));
  };
  return connection.submit(parameters.sql, {
    canDelayResult: true,
    send,
    defer: (result) => void result.catch(reject),
  });
}

/** `queryStream` bypasses the other methods. */
function refuseFencedStream(proceed: Method, args: unknown[]): unknown {
  if ('inStream' in (args[0] as object)) assertNotFenced('queryStream of mariadb');
  return proceed(...args);
}

function createObservedConnection(source: Connection): ObservedConnection {
  const { host, port, database } = source.opts;
  return new ObservedConnection({
    dialect: 'mysql',
    databaseId: `${host}:${port}/${database}`,
    database,
    query: (sql) => runQuery(source, sql),
    openConnection: () => openConnection(source),
    isAutocommit: () => isAutocommit(source.info.status),
  });
}

function runQuery(connection: Connection, sql: string): Promise<object[]> {
  const opts = { nestTables: false, metaAsArray: false };
  return new Promise((resolve, reject) => connection.query({ sql, opts }, resolve, reject));
}

async function openConnection({ constructor, opts }: Connection): Promise<OwnConnection> {
  // The options are also an event emitter, whose listeners must not be shared.
  const options = Object.fromEntries(Object.entries(opts).filter(([name]) => !name.startsWith('_events')));
  const connection = (Reflect.construct(constructor, [options]) as Connection).on('error', () => {});
  await connection.connect();
  await runQuery(connection, 'SET autocommit = 1');
  return { query: (sql) => runQuery(connection, sql), close: () => connection.destroy() };
}
