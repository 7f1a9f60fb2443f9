export type { StoreContractOptions } from './contract/test-fixture.js';
export { storeContract, type StoreContractCase } from './contract/store-contract.js';
export { type ProviderOverrides, TestLocks } from './test-locks.js';
