export type { ZooKeeperLockStoreOptions } from './options.js';
export { ZooKeeperLockStore } from './zookeeper.store.js';
