// Child process that loads one build of the library and executes the commands that its parent sends over IPC.
// Usage: node --import tsx pod-main.ts PACKAGE_DIRECTORY
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import type { LockHandle, LockService, LockStore, WaitingLockOptions } from 'nestjs-locked';
import { resolveEntryPoint } from '../../tools/builds.js';

const CALLER_COUNT = 3;
const SECTION_DURATION_MS = 3;

const importEntryPoint = (subpath: string) => import(pathToFileURL(resolveEntryPoint(process.argv[2], subpath)).href);
const library: typeof import('nestjs-locked') = await importEntryPoint('.');

// Subpaths are imported on demand, because release 0.1.0 has no ./mysql or ./mongodb.
const STORE_FACTORIES = {
  redis: (source: never) => new library.RedisLockStore(source),
  cluster: (seeds: never) => new library.RedisLockStore(new Cluster(seeds, { lazyConnect: true })),
  redlock: (urls: never) => new library.RedlockStore(urls),
  postgres: async (url: never) => new (await importEntryPoint('./postgres')).PostgresLockStore(url),
  zookeeper: async (address: never) => new (await importEntryPoint('./zookeeper')).ZooKeeperLockStore(address),
  mysql: async (url: never) => new (await importEntryPoint('./mysql')).MySqlLockStore(url),
  mongodb: async (url: never) => new (await importEntryPoint('./mongodb')).MongoLockStore(url),
};

export interface StoreConfig {
  type: keyof typeof STORE_FACTORIES;
  /** The first argument of the store's constructor, or the seed nodes of a Cluster. */
  source: unknown;
  prefix?: string;
}

/** One execution of a critical section. Its times are comparable across processes. */
export interface Section {
  token: number;
  startTimeMs: number;
  endTimeMs: number;
}

interface Workload {
  sections: Section[];
  isStopping: boolean;
  completion: Promise<unknown>;
}

const services: LockService[] = [];
const handles: LockHandle[] = [];
const workloads: Workload[] = [];

/** Reads the monotonic clock, which all processes on the machine share. */
const getTimeMs = () => Number(process.hrtime.bigint()) / 1e6;

/** Stores the handle that `acquire` resolves with, and returns a serializable reference to it. */
async function registerLock(acquire: () => Promise<LockHandle | null>) {
  const requestTimeMs = getTimeMs();
  const lock = await acquire();
  if (!lock) return null;
  const { keys, fencingToken: token } = lock;
  return { handleId: handles.push(lock) - 1, keys, token, requestTimeMs, grantTimeMs: getTimeMs() };
}

const commands = {
  async createApp({ type, source, prefix }: StoreConfig) {
    const store: LockStore = await STORE_FACTORIES[type](source as never);
    const module = library.LockModule.forRoot({ store, prefix, wait: 40_000, storeTimeout: 10_000 });
    const app = await NestFactory.createApplicationContext(module, { logger: false });
    return services.push(app.get(library.LockService)) - 1;
  },

  ping: (appId: number) => services[appId].ping(),
  inspect: (appId: number, key: string) => services[appId].inspect(key),
  list: (appId: number, prefix: string) => Array.fromAsync(services[appId].list(prefix)),
  forceRelease: (appId: number, key: string, owner: string) => services[appId].forceRelease(key, owner),
  acquire: async (appId: number, keys: string | string[], options?: WaitingLockOptions) =>
    (await registerLock(() => services[appId].acquire(keys, options)))!,
  tryAcquire: (appId: number, key: string, options?: WaitingLockOptions) =>
    registerLock(() => services[appId].tryAcquire(key, options)),
  resume: async (appId: number, ticket: string) => (await registerLock(() => services[appId].resume(ticket)))!,
  transfer: (handleId: number, withinMs: number) => handles[handleId].transfer({ within: withinMs }),
  isAborted: (handleId: number) => handles[handleId].signal.aborted,

  async release(handleId: number) {
    handles[handleId].assertHeld();
    await handles[handleId].release();
  },

  /** Starts `CALLER_COUNT` callers that lock `key` in a loop until `stopWorkload`. Returns the workload's ID. */
  startWorkload(appId: number, key: string, options?: WaitingLockOptions) {
    const workload: Workload = { sections: [], isStopping: false, completion: Promise.resolve() };
    const runSection = async ({ fencingToken: token }: LockHandle) => {
      const startTimeMs = getTimeMs();
      await sleep(SECTION_DURATION_MS);
      workload.sections.push({ token, startTimeMs, endTimeMs: getTimeMs() });
    };
    const runCaller = async () => {
      while (!workload.isStopping) await services[appId].withLock(key, runSection, options);
    };
    workload.completion = Promise.all(Array.from({ length: CALLER_COUNT }, runCaller));
    workload.completion.catch(() => {}); // stopWorkload reports the error.
    return workloads.push(workload) - 1;
  },

  getSections: (workloadId: number) => workloads[workloadId].sections,

  /** Waits for the pending calls, and returns every section of the workload. */
  async stopWorkload(workloadId: number) {
    const workload = workloads[workloadId];
    workload.isStopping = true;
    await workload.completion;
    return workload.sections;
  },
};

export type Commands = typeof commands;

process.on('message', async ({ id, name, args }: { id: number; name: keyof Commands; args: unknown[] }) => {
  try {
    process.send!({ id, value: await Reflect.apply(commands[name], undefined, args) });
  } catch (error) {
    const { name, message, cause } = error as Error;
    process.send!({ id, error: `${name}: ${message}${cause ? ` (${String(cause)})` : ''}` });
  }
});
// Response 0 signals that the process is ready for commands.
process.send!({ id: 0 });
