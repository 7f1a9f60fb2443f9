import 'reflect-metadata';
import type { ModuleMetadata } from '@nestjs/common';
import { Test, TestingModuleBuilder } from '@nestjs/testing';
import { LockModule, type LockModuleOptions, LockService } from 'nestjs-locked';
import { waitUntil } from '../../tools/servers/wait-until.js';

const cleanups: (() => unknown)[] = [];
/** Nest has one logger for all apps of a process, so they share these. They are emptied after each test. */
export const logs: string[] = [];
export const debugLines: string[] = [];
export const infos: string[] = [];
export const errors: string[] = [];
export const warnings: string[] = [];

const logger = {
  debug: (message: string) => void debugLines.push(message),
  log: (message: string) => void infos.push(message),
  warn: (message: string) => void [logs, warnings].forEach((list) => list.push(message)),
  error: (message: string) => void [logs, errors].forEach((list) => list.push(message)),
};

async function cleanUp() {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  logs.length = debugLines.length = infos.length = errors.length = warnings.length = 0;
}

// These run before the hooks at the top of a spec file, so apps close while their servers are up.
afterEach(cleanUp);
afterAll(cleanUp); // Jest runs no afterEach for a concurrent test.

/** Cleanups run last to first. */
export const registerCleanup = (cleanup: () => unknown) => void cleanups.push(cleanup);

/** Closes an app, stops a server or proxy, or disconnects a client after the test. */
export function closeAfterTest<T extends { stop(): unknown } | { disconnect(): unknown } | { close(): unknown }>(
  resource: T,
) {
  registerCleanup(() =>
    'stop' in resource ? resource.stop() : 'disconnect' in resource ? resource.disconnect() : resource.close(),
  );
  return resource;
}

/** A module that is not yet started, and that the caller closes. */
export function compileModule(source: ModuleMetadata | TestingModuleBuilder) {
  const builder = source instanceof TestingModuleBuilder ? source : Test.createTestingModule(source);
  return builder.setLogger(logger).compile();
}

/** Starts any module, and closes it after the test. */
export async function bootModule(source: ModuleMetadata | TestingModuleBuilder) {
  return closeAfterTest(await compileModule(source)).init();
}

/** Starts an app with a `LockModule`, and closes it after the test. Importing every installed ORM would slow each file. */
export async function startApp(options: LockModuleOptions, metadata: ModuleMetadata = {}) {
  const imports = [
    ...(metadata.imports ?? []),
    LockModule.forRoot({ shutdownGrace: 300, transactions: false, ...options }),
  ];
  const app = await bootModule({ ...metadata, imports });
  return { app, logs, locks: app.get(LockService), close: () => app.close() };
}

export const waitUntilStoreUp = (locks: LockService) => waitUntil(() => locks.ping().then(() => true));

/** The lock service of an app, once its store answers. */
export async function getLockService(app: { get(type: typeof LockService): LockService }) {
  const locks = app.get(LockService);
  await waitUntilStoreUp(locks);
  return locks;
}

/** The lock service of a new app, once its store answers. */
export const connect = async (options: LockModuleOptions) => getLockService((await startApp(options)).app);

export const waitForWaiters = (locks: LockService, key: string, count = 1) =>
  waitUntil(async () => (await locks.inspect(key)).waiting === count);

export const isHeld = async (locks: LockService, key: string) => (await locks.inspect(key)).holders.length > 0;

/** Creates a promise that a body awaits until the test calls `open`. */
export function createGate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
