// Loads this library: the working tree's build, or that of release 0.2.0.
import type { DynamicModule, INestApplicationContext } from '@nestjs/common';
import { Cluster } from 'ioredis';
import type { LockService, LockStore } from 'nestjs-locked';
import type { Job } from '../job.js';
import { IMPLEMENTATIONS, RELEASED_PACKAGE } from './index.js';
import { startApp } from './nest.js';

type Library = typeof import('nestjs-locked');

/** The stores that have an entry point of their own. Each takes one address. */
const STORE_CLASSES = {
  postgres: 'PostgresLockStore',
  mysql: 'MySqlLockStore',
  mongodb: 'MongoLockStore',
  zookeeper: 'ZooKeeperLockStore',
};

export function importLibrary({ contender }: Job): Promise<Library> {
  return import(IMPLEMENTATIONS[contender].isPreviousRelease ? RELEASED_PACKAGE : 'nestjs-locked') as Promise<Library>;
}

export async function createLockModule(job: Job): Promise<DynamicModule> {
  const { LockModule } = await importLibrary(job);
  // Each release has its own prefix, so that neither incurs the cost of a rolling deployment.
  const prefix = IMPLEMENTATIONS[job.contender].isPreviousRelease ? 'past:' : 'lock:';
  return LockModule.forRoot({ store: await createStore(job), prefix, ttl: job.ttl, wait: job.wait });
}

export async function startLockService(job: Job): Promise<LockService> {
  return waitUntilGranting(await startApp(await createLockModule(job)), job);
}

/** Waits out a new server's grace period, which would otherwise consume the warm-up. */
export async function waitUntilGranting(app: INestApplicationContext, job: Job): Promise<LockService> {
  const locks = app.get((await importLibrary(job)).LockService);
  await locks.withLock(`ready:${process.pid}`, () => {});
  return locks;
}

async function createStore({ contender, store, urls, replicas }: Job): Promise<LockStore> {
  const name = IMPLEMENTATIONS[contender].isPreviousRelease ? RELEASED_PACKAGE : 'nestjs-locked';
  const { RedisLockStore, RedlockStore } = (await import(name)) as Library;
  if (store === 'redis') return new RedisLockStore(urls[0], { replicas });
  if (store === 'cluster') return new RedisLockStore(new Cluster(urls, { lazyConnect: true }));
  if (store === 'redlock') return new RedlockStore(urls);
  const entryPoint = (await import(`${name}/${store}`)) as Record<string, new (address: string) => LockStore>;
  return new entryPoint[STORE_CLASSES[store]](urls[0]);
}
