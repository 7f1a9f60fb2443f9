import { errorMonitor, type EventEmitter } from 'node:events';
import { bindLockContext } from '../../util/async-context.js';
import { cloneObject } from '../../util/clone-object.js';
import type { OwnConnection } from '../fence/own-connection-pool.js';
import type { ExportedClass, Integration } from '../integration.js';
import { bindCallbacks, interceptMethod, type Method } from '../intercept.js';
import { ObservedConnection } from '../statements/observed-connection.js';
import { isUnrelatedStatement, type Statement } from '../statements/statement.js';
import { isAutocommit, toErrorStatus, toTransactionStatus } from './mysql-status.js';

interface Connection extends EventEmitter {
  readonly config: { readonly host: string; readonly port: number; readonly database?: string };
  readonly stream: EventEmitter;
  /** Older releases have the status only in the results of writes. */
  readonly serverStatus?: number;
  addCommand(command: Command): unknown;
  destroy(): void;
  query(options: object, callback: (error: Error | null, rows: object[]) => void): unknown;
}

interface Command extends EventEmitter {
  readonly sql?: string;
  readonly statement?: { readonly query: string };
  readonly _rows?: readonly ({ readonly serverStatus?: number } | undefined)[];
  onResult?: Method;
}

const observedConnections = new WeakMap<Connection, ObservedConnection>();

export const MYSQL2: Integration = {
  packageName: 'mysql2',
  commonJsModules: {
    'lib/connection.js': (constructor: ExportedClass) => instrumentConnection({ constructor }),
    'lib/pool.js': ({ prototype }: ExportedClass) => interceptMethod(prototype, 'getConnection', bindCallbacks),
  },
  clients: [
    { members: ['_commands', 'handlePacket', 'unprepare'], instrument: instrumentConnection },
    { members: ['_allConnections', '_freeConnections', 'config'], instrument: instrumentPool },
  ],
};

function instrumentConnection({ constructor }: { constructor: ExportedClass }): void {
  interceptMethod(constructor.prototype, 'addCommand', observeCommand);
}

/** For a pool whose modules were not found. It does not expose the class of its connections. */
function instrumentPool(pool: object): void {
  interceptMethod(pool, 'getConnection', (proceed, [callback]) => {
    const onConnection = (error: unknown, connection?: Connection): unknown => {
      if (connection && !observedConnections.has(connection)) instrumentConnection(connection);
      return (callback as Method)(error, connection);
    };
    return bindCallbacks(proceed, [onConnection]);
  });
}

function observeCommand(this: Connection, proceed: Method, args: unknown[]): unknown {
  const command = args[0] as Command;
  const connection = observedConnections.getOrInsertComputed(this, createObservedConnection);
  const text = command.sql ?? command.statement?.query;
  command.onResult &&= bindLockContext(command.onResult);
  if (isAutocommit(this.serverStatus ?? 0) && text && connection.isIdle && isUnrelatedStatement(text))
    return proceed(command);
  return submitCommand.call(this, proceed, command, text);
}

function submitCommand(this: Connection, proceed: Method, command: Command, text: string | undefined): Command {
  const connection = observedConnections.get(this) as ObservedConnection;
  const { onResult } = command;
  const fail = (error: unknown): unknown => (onResult ? onResult.call(command, error) : command.emit('error', error));
  const send = (statement: Statement): void => {
    const onError = (error: unknown): void => connection.end(statement, toErrorStatus(error));
    if (onResult) {
      command.onResult = (error, ...results) => {
        if (error) onError(error);
        statement.settle(error, () => onResult.call(command, error, ...results), fail);
      };
    } else command.once(errorMonitor, onError);
    command.on('end', () => {
      const statusFlags = this.serverStatus ?? command._rows?.at(-1)?.serverStatus;
      connection.end(statement, statusFlags === undefined ? undefined : toTransactionStatus(statusFlags));
    });
    connection.start(statement);
    // A connection that closes replaces the method with one that fails the command.
    if (Object.hasOwn(this, 'addCommand')) this.addCommand(command);
    else proceed(command);
  };
  const defer = (result: Promise<unknown>): void =>
    void result.catch((error: unknown) => (fail(error), command.emit('end')));
  connection.submit(text, { canDelayResult: onResult !== undefined, send, defer });
  return command;
}

function createObservedConnection(source: Connection): ObservedConnection {
  const { host, port, database } = source.config;
  const connection = new ObservedConnection({
    dialect: 'mysql',
    databaseId: `${host}:${port}/${database}`,
    database,
    query: (sql) => runQuery(source, sql),
    openConnection: () => openConnection(source),
    isAutocommit: () => source.serverStatus === undefined || isAutocommit(source.serverStatus),
  });
  source.stream.once('close', () => connection.reset());
  return connection;
}

function runQuery(connection: Connection, sql: string): Promise<object[]> {
  return new Promise((resolve, reject) => {
    connection.query({ sql, nestTables: false }, (error, rows) => (error ? reject(error) : resolve(rows)));
  });
}

async function openConnection(source: Connection): Promise<OwnConnection> {
  // The class that defines this method needs no pool.
  let prototype = Reflect.getPrototypeOf(source) as object;
  while (!Object.hasOwn(prototype, 'addCommand')) prototype = Reflect.getPrototypeOf(prototype) as object;
  const config = cloneObject(source.config);
  const connection = (Reflect.construct(prototype.constructor, [{ config }]) as Connection).on('error', () => {});
  await runQuery(connection, 'SET autocommit = 1');
  return { query: (sql) => runQuery(connection, sql), close: () => connection.destroy() };
}
