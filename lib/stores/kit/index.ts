export {
  type AcquireResult,
  type BusyResult,
  type Claim,
  type ClaimRequest,
  type DirectGrant,
  getClientId,
  type Grant,
  type LockHolder,
  type LockMode,
  type LockState,
  type LockStore,
  type PermitMismatchResult,
  type RetryLaterResult,
  type StoreConnection,
  type StoreContext,
  WAITER_HEARTBEAT_MS,
  WAITER_TIMEOUT_MS,
} from '../../core/contract/store.js';
export { LockUsageError } from '../../errors.js';
export { createKeyData, type GrantParameters, type KeyData, type KeyEntry, KeyState } from './key-state.js';
export type { NewRecord, RecordsRead, RecordTable, RecordUpdate, StoredRecord } from './record-table.js';
export { RecordLockStore } from './record.store.js';
