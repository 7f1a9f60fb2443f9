import pg, { type Pool, type PoolConfig } from 'pg';
import { PostgresLockStore, type PostgresLockStoreOptions } from 'nestjs-locked/postgres';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import type { PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';

type Options = PostgresLockStoreOptions & { storeTimeout?: number; prefix?: string };

const cleanups: (() => Promise<unknown>)[] = [];

/** One process as the store sees it. */
export function connect(database: string | PoolConfig | Pool, options: Options = {}): DirectClient {
  const { storeTimeout = 10_000, prefix = '', ...rest } = options;
  const client = new DirectClient(new PostgresLockStore(database, rest), prefix, storeTimeout, {
    ttlMs: 60_000,
    joinsQueue: true,
  });
  cleanups.push(() => client.dispose());
  return client;
}

/** Resolves once the store has found that notifications reach it, which is when it rechecks all leases. */
export async function waitUntilListening(client: DirectClient): Promise<DirectClient> {
  await waitUntil(() => client.recheckedOwners.includes(undefined));
  client.recheckedOwners.length = client.wokenOwners.length = 0;
  return client;
}

/** A pool such as a user would bring. It has no `error` listener. */
export function createUserPool(config: PoolConfig): Pool {
  const pool = new pg.Pool(config);
  cleanups.push(() => pool.end());
  return pool;
}

/** A session of the test's own, for holding a transaction open. */
export async function openSession(server: PostgresServer): Promise<pg.Client> {
  const client = new pg.Client(server.url);
  cleanups.push(() => client.end());
  await client.connect();
  return client;
}

/** Closes every client, pool and session, the newest first. */
export async function cleanUp(): Promise<void> {
  for (const close of cleanups.splice(0).reverse()) await close();
}
