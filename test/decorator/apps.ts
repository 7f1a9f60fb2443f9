import type { ModuleMetadata } from '@nestjs/common';
import { type LockModuleOptions, LockUsageError, MemoryLockStore, currentLock } from 'nestjs-locked';
import * as apps from '../support/apps.js';

export { createGate, isHeld } from '../support/apps.js';

/** An app with these providers, on a memory store of its own unless `options` says otherwise. */
export const startApp = (metadata?: ModuleMetadata, options: LockModuleOptions = { store: new MemoryLockStore() }) =>
  apps.startApp(options, metadata);

/** Binds an object to a new app. */
export async function bound<T extends object>(instance: T) {
  return (await startApp()).locks.bind(instance);
}

/** The keys of the running section. */
export const keys = () => [...currentLock().keys];

/** The message of the `LockUsageError` that `action` throws or rejects with. */
export async function usageError(action: () => unknown) {
  try {
    await action();
  } catch (error) {
    if (error instanceof LockUsageError) return error.message;
    throw error;
  }
  throw new Error('Expected a LockUsageError');
}
