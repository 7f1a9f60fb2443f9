import type { EventEmitter } from 'node:events';
import { bindLockContext, runOutsideSections } from '../../util/async-context.js';
import { UNOBSERVED_QUERY } from '../../util/unobserved-query.js';
import type { OwnConnection } from '../fence/own-connection-pool.js';
import type { ExportedClass, Integration } from '../integration.js';
import { bindCallbacks, interceptMethod, type Method } from '../intercept.js';
import { ObservedConnection } from '../statements/observed-connection.js';
import { isUnrelatedStatement } from '../statements/statement.js';
import { ResponseQueue } from './pg-responses.js';

interface Client extends EventEmitter {
  readonly host: string;
  readonly port: number;
  readonly database: string;
  readonly connection: EventEmitter;
  readonly password?: unknown;
  readonly connectionParameters: { readonly ssl: unknown };
  connect(): Promise<unknown>;
  end(): Promise<void>;
  readonly readyForQuery?: boolean;
  readonly _queryable: boolean;
  query(text: string): Promise<{ rows: object[] }>;
}

/** The first argument of `query`, if it is not a string. Cursors and streams have `submit`. */
interface QueryConfig {
  readonly [UNOBSERVED_QUERY]?: true;
  readonly text?: string;
  readonly cursor?: { readonly text?: string };
  readonly callback?: Method;
  readonly submit?: Method;
  readonly handleError?: Method;
}

interface ClientState {
  readonly connection: ObservedConnection;
  readonly responses: ResponseQueue;
}

const statesByClient = new WeakMap<Client, ClientState>();

export const PG: Integration = {
  packageName: 'pg',
  commonJsModules: {
    'lib/index.js': ({ Client, Pool }: Record<string, ExportedClass>) => {
      instrumentClient(Client.prototype);
      instrumentPool(Pool.prototype);
    },
  },
  clients: [
    { members: ['connection', 'connectionParameters', 'escapeLiteral'], instrument: instrumentClient },
    {
      members: ['Client', 'idleCount', 'waitingCount'],
      instrument(pool: { Client: ExportedClass }) {
        if (!('escapeLiteral' in pool.Client.prototype)) throw new TypeError('pg-native is not supported');
        instrumentClient(pool.Client.prototype);
        instrumentPool(pool);
      },
    },
  ],
};

function instrumentClient(client: object): void {
  interceptMethod(client, 'query', observeQuery);
  interceptMethod(client, 'connect', connectOutsideSections);
}

function instrumentPool(pool: object): void {
  interceptMethod(pool, 'connect', bindCallbacks);
}

/** A socket keeps the async context in which it connects, and the callbacks of later queries would run in that. */
function connectOutsideSections(proceed: Method, [callback]: unknown[]): unknown {
  const boundCallback = callback && bindLockContext(callback as Method);
  return runOutsideSections(() => proceed(boundCallback));
}

function observeQuery(this: Client, proceed: Method, args: unknown[]): unknown {
  // The driver fails the query of a closed client by itself.
  if (!this._queryable || !args[0]) return proceed(...args);
  const config = args[0] as QueryConfig;
  if (config[UNOBSERVED_QUERY]) return proceed(...args);
  const text = typeof args[0] === 'string' ? args[0] : (config.text ?? config.cursor?.text ?? '');
  const isIdle = this.readyForQuery && (statesByClient.get(this)?.connection.isIdle ?? true);
  return isIdle && isUnrelatedStatement(text) ? proceed(...args) : submitQuery(this, text, proceed, args);
}

function submitQuery(client: Client, text: string, proceed: Method, args: unknown[]): unknown {
  const { connection, responses } = statesByClient.getOrInsertComputed(client, createState);
  const config = args[0] as QueryConfig;
  const callbackIndex = args.findIndex((arg) => typeof arg === 'function');
  const callback = (args[callbackIndex] as Method | undefined) ?? config.callback;
  return connection.submit(text, {
    canDelayResult: !config.submit && !config.callback,
    send(statement) {
      const onResult: Method = (error, ...rest) =>
        statement.settle(
          error,
          () => callback?.(error, ...rest),
          (each) => callback?.(each),
        );
      const wasReady = client.readyForQuery === true;
      const result = bindCallbacks(proceed, callbackIndex < 0 ? args : args.with(callbackIndex, onResult));
      if (client._queryable) responses.add(statement, wasReady);
      const { endOwnTransaction } = statement;
      if (!endOwnTransaction || callback) return result;
      return (result as Promise<unknown>)
        .then(() => endOwnTransaction(undefined), endOwnTransaction)
        .then(() => result);
    },
    defer(result) {
      if (!callback && !config.submit) return result;
      result.catch((error: unknown) => (callback ? callback(error) : config.handleError?.(error, client.connection)));
      return config.submit && config;
    },
  });
}

function createState(client: Client): ClientState {
  const connection = new ObservedConnection({
    dialect: 'postgres',
    databaseId: `${client.host}:${client.port}/${client.database}`,
    query: (text) => client.query(text).then(({ rows }) => rows),
    openConnection: () => openConnection(client),
  });
  client.connection.once('end', () => connection.reset());
  return { connection, responses: new ResponseQueue(client, connection) };
}

async function openConnection({ constructor, connectionParameters, password }: Client): Promise<OwnConnection> {
  // The password is not enumerable.
  const client = Reflect.construct(constructor, [{ ...connectionParameters, password }]) as Client;
  await client.on('error', () => {}).connect();
  return { query: (text) => client.query(text).then(({ rows }) => rows), close: () => void client.end() };
}
