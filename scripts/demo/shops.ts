import { fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { NestFactory } from '@nestjs/core';
import { MemoryLockStore } from 'nestjs-locked';
import { MemoryDatabase } from '../../sample/database/memory.database.js';
import { ShopModule, type ShopOptions } from '../../sample/shop.module.js';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { HOST } from '../../tools/servers/ports.js';
import { type ServerProcess, stopAll } from '../../tools/servers/server-process.js';
import { getCompiledShopPath } from './compile.js';
import { startBackend, type Store } from './stores.js';

interface Stoppable {
  stop(): Promise<void>;
}

/** Instances of the shop that share their locks and their rows. */
export interface Shops extends Stoppable {
  urls: string[];
  lockServers: ServerProcess[];
  /** The variables of each shop's process. */
  env: NodeJS.ProcessEnv;
}

/** Starts the backend and one shop per port. Calls `onReady` as each shop becomes ready. */
export async function startShops(
  store: Store,
  ports: number[],
  onReady = () => {},
  extraEnv: NodeJS.ProcessEnv = {},
): Promise<Shops> {
  const backend = store === 'memory' ? undefined : await startBackend(store);
  const env = { ...backend?.env, ...extraEnv };
  const shared = { locks: { store: new MemoryLockStore() }, database: new MemoryDatabase() };
  const start = (port: number) => (backend ? startProcess(port, env) : startInThisProcess(port, shared));

  // Limits concurrent startups to the CPU count.
  const shops: Stoppable[] = [];
  const queue = ports.values();
  const startNext = async () => {
    for (const port of queue) {
      shops.push(await start(port));
      onReady();
    }
  };
  await Promise.all(Array.from({ length: availableParallelism() }, startNext));

  const stop = async () => {
    await stopAll(shops);
    if (backend) await stopAll([backend.database, ...backend.lockServers]);
  };
  return { urls: ports.map(buildUrl), lockServers: backend?.lockServers ?? [], env, stop };
}

/** Starts one shop in a process of its own. */
export async function startProcess(
  port: number,
  env: NodeJS.ProcessEnv,
): Promise<Stoppable & { kill(signal: NodeJS.Signals): void }> {
  const shop = fork(await getCompiledShopPath(), {
    execArgv: [],
    env: { ...process.env, ...env, PORT: String(port), QUIET: '1' },
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const exited = once(killOnExit(shop), 'exit');
  const [message] = await Promise.race([once(shop, 'message'), exited]);
  if (message !== 'ready') throw new Error(`The shop on port ${port} did not start.`);
  return {
    kill: (signal) => void shop.kill(signal),
    async stop() {
      shop.kill();
      await exited;
    },
  };
}

async function startInThisProcess(port: number, options: ShopOptions): Promise<Stoppable> {
  const app = await NestFactory.create(ShopModule.register(options), { logger: ['warn'] });
  await app.listen(port, HOST);
  return { stop: () => app.close() };
}

function buildUrl(port: number): string {
  return `http://${HOST}:${port}`;
}
