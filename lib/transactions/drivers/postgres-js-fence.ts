import { LockUsageError } from '../../errors.js';
import type { OwnConnection } from '../fence/own-connection-pool.js';
import { Statement } from '../statements/statement.js';
import type { Query } from './postgres-js-query.js';

interface Client {
  unsafe(text: string): Query;
  begin(work: (transaction: Client) => Promise<unknown>): Promise<unknown>;
  end(): Promise<void>;
}

/** The package's default export. */
export type CreateClient = (options?: object) => Client;

const OWN_POOL_IDLE_TIMEOUT_SECONDS = 10;

const factoriesByQueryClass = new WeakMap<object, CreateClient>();

const ownPoolsByOptions = new WeakMap<object, Client>();

/** Records the factory of one copy of the package, and returns a client of it that never connects. */
export function registerFactory(createClient: CreateClient): Client {
  const client = createClient({ host: 'unused.invalid' });
  factoriesByQueryClass.set(client.unsafe('').constructor, createClient);
  return client;
}

/** Opens a connection with the settings of the client of `query`. */
export function openConnection(query: Query): Promise<OwnConnection> {
  return Promise.try(() => {
    const client = cloneClient(query, { max: 1 });
    return { query: (text: string) => client.unsafe(text), close: () => void client.end() };
  });
}

/** True for a fenced query that would run by itself on any connection of the pool. */
export function canUseOwnPool(query: Query, text: string): boolean {
  // Only the pool's handler has this name.
  if (query.handler.name !== 'handler' || !query.handler.options || query.cursorFn || query.streaming) return false;
  const { fencedLocks, kind } = new Statement(text);
  return fencedLocks.length > 0 && (kind === 'read' || kind === 'write' || kind === 'other');
}

/** Runs `query` in a transaction. A query gives no access to its pool, so a pool with the same settings begins that. */
export function runInOwnPool(query: Query, send: () => void): void {
  const { resolve, reject } = query;
  let result: unknown;
  const runQuery = (transaction: Client): Promise<unknown> =>
    new Promise((onResult, onError) => {
      query.handler = transaction.unsafe('').handler;
      query.resolve = (rows) => onResult(void (result = rows));
      query.reject = onError;
      send();
    });
  const getPool = (): Client =>
    ownPoolsByOptions.getOrInsertComputed(query.handler.options as object, () =>
      cloneClient(query, { idle_timeout: OWN_POOL_IDLE_TIMEOUT_SECONDS }),
    );
  Promise.try(() => getPool().begin(runQuery)).then(
    () => resolve.call(query, result),
    (error: unknown) => reject.call(query, error),
  );
}

function cloneClient({ constructor, handler: { options } }: Query, overrides: object): Client {
  const createClient = factoriesByQueryClass.get(constructor);
  if (!createClient || !options) throw new LockUsageError('The fence needs postgres.js 4 or later, outside a bundle.');
  const state = { shared: { retries: 0 }, parameters: {}, onclose: undefined };
  return createClient({ ...options, ...state, min: 0, unref_sockets: true, no_subscribe: true, ...overrides });
}
