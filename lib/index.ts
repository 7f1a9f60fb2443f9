export type { LockEvent, LockEventBase } from './core/contract/events.js';
export type { LockHandle } from './core/contract/lock-handle.js';
export type { LockKeys } from './core/contract/keys.js';
export type {
  Fallback,
  LeadershipOptions,
  LockOptions,
  LockSettings,
  ResumeOptions,
  TransferOptions,
} from './core/contract/options.js';
export type { LockScope } from './core/context/scope.js';
export { currentLock } from './core/context/section.js';
export type {
  AcquireResult,
  BusyResult,
  Claim,
  ClaimRequest,
  DirectGrant,
  Grant,
  LockHolder,
  LockMode,
  LockState,
  LockStore,
  PermitMismatchResult,
  RetryLaterResult,
  StoreConnection,
  StoreContext,
} from './core/contract/store.js';
export { Locked, type LockedMethodOptions, type LockedOptions } from './decorators/locked.decorator.js';
export type { LockDecorator } from './decorators/method-types.js';
export { OnLeader } from './decorators/on-leader.decorator.js';
export { SchedulerLock, type SchedulerLockOptions } from './decorators/scheduler-lock.decorator.js';
export {
  LockBusyError,
  LockError,
  type LockErrorCode,
  LockLostError,
  LockReentryError,
  LockStoreError,
  LockUsageError,
} from './errors.js';
export type { KeyFunction, KeySource } from './keys/key-types.js';
export { LockModule } from './lock.module.js';
export type { LockModuleOptions, LockOptionsFactory } from './lock.options.js';
export { type LockedResult, LockService, type WaitingLockOptions } from './lock.service.js';
export { MemoryLockStore } from './stores/memory/memory.store.js';
export { RedisLockStore, type RedisLockStoreOptions } from './stores/redis/redis.store.js';
export { getFenceTableSql } from './transactions/fence/fence-sql.js';
export type { RedisSource } from './stores/redis/source.js';
export { RedlockStore } from './stores/redlock/redlock.store.js';
