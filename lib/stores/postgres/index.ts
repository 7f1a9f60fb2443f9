export { PostgresLockStore } from './postgres.store.js';
export type { PostgresLockStoreOptions } from './options.js';
export { lockSchemaSql, type LockSchemaOptions } from './sql/schema.js';
