import { LockFactory } from '@verrou/core';
import { kyselyStore } from '@verrou/core/drivers/kysely';
import { type Dialect, Kysely, MysqlDialect, PostgresDialect } from 'kysely';
import { createPool } from 'mysql2';
import pg from 'pg';
import { getPoolSize } from '../implementations/common.js';
import type { Body, Job, Run } from '../job.js';

function createDialect(job: Job): Dialect {
  const [url, size] = [job.urls[0], getPoolSize(job)];
  if (job.store === 'mysql') return new MysqlDialect({ pool: createPool({ uri: url, connectionLimit: size }) });
  return new PostgresDialect({ pool: new pg.Pool({ connectionString: url, max: size, idleTimeoutMillis: 0 }) });
}

export async function open(job: Job, body: Body): Promise<Run> {
  const { ttl, wait, retryDelayMs } = job;
  const store = kyselyStore({ connection: new Kysely({ dialect: createDialect(job) }) }).factory();
  await store.exists('job'); // Waits for its table.
  const locks = new LockFactory(store, { retry: { delay: retryDelayMs, timeout: wait } });

  return async (id, caller) => {
    const lock = locks.createLock(`job:${id}`, ttl);
    if (!(await retryDeadlocks(() => lock.acquire()))) throw new Error('The lock was not granted.');
    try {
      await body(caller);
    } finally {
      await retryDeadlocks(() => lock.release());
    }
  };
}

/** Its statements on one row can deadlock in MySQL, and it passes that error on. Its user would try again. */
async function retryDeadlocks<T>(step: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await step();
    } catch (error) {
      if ((error as { code?: string }).code !== 'ER_LOCK_DEADLOCK') throw error;
    }
  }
}
