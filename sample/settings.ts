import { type LockModuleOptions, RedlockStore } from 'nestjs-locked';
import { RedisDatabase } from './database/redis.database.js';
import type { ShopOptions } from './shop.module.js';

/** Reads `DATABASE_URL` (a Redis or a PostgreSQL), `LOCK_STORE`, `LOCK_URL` and `LOCK_TTL`. */
export async function optionsFromEnvironment(): Promise<ShopOptions> {
  const locks = await lockOptions(process.env.LOCK_STORE ?? 'redis', required('LOCK_URL'));
  if (process.env.LOCK_TTL) locks.ttl = Number(process.env.LOCK_TTL);
  const databaseUrl = required('DATABASE_URL');
  if (!databaseUrl.startsWith('postgres')) return { locks, database: new RedisDatabase(databaseUrl) };
  const { PostgresDatabase } = await import('./database/postgres.database.js');
  return { locks: { ...locks, fence: true }, database: new PostgresDatabase(databaseUrl) };
}

/** All that changes from one store to the next. A driver is loaded only when its store is chosen. */
async function lockOptions(store: string, url: string): Promise<LockModuleOptions> {
  switch (store) {
    case 'redis':
      return { redis: url };
    case 'redlock':
      return { store: new RedlockStore(url.split(',')) };
    case 'postgres': {
      const { PostgresLockStore } = await import('nestjs-locked/postgres');
      return { store: new PostgresLockStore(url) };
    }
    case 'mysql': {
      const { MySqlLockStore } = await import('nestjs-locked/mysql');
      return { store: new MySqlLockStore(url) };
    }
    case 'mongodb': {
      const { MongoLockStore } = await import('nestjs-locked/mongodb');
      return { store: new MongoLockStore(url) };
    }
    case 'zookeeper': {
      const { ZooKeeperLockStore } = await import('nestjs-locked/zookeeper');
      return { store: new ZooKeeperLockStore(url) };
    }
    default:
      throw new Error(`LOCK_STORE must be redis, redlock, postgres, mysql, mongodb or zookeeper, not "${store}".`);
  }
}

function required(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`Set ${name}, or run "npm start", which starts the servers that the shop needs.`);
  return value;
}
