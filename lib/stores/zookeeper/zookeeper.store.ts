import type { LockStore, StoreConnection, StoreContext } from '../../core/contract/store.js';
import { ZooKeeperStoreConnection } from './store-connection.js';
import { parseSettings, type Settings, type ZooKeeperLockStoreOptions } from './options.js';

/** Keeps locks in ZooKeeper, as ephemeral sequential nodes. Each app that uses the store has a session of its own. */
export class ZooKeeperLockStore implements LockStore {
  // A private field, so that logging the module's options shows no password.
  readonly #settings: Settings;

  /** @param connectString The servers and an optional chroot, such as `'zk1:2181,zk2:2181,zk3:2181/shop'`. */
  constructor(connectString: string, options: ZooKeeperLockStoreOptions = {}) {
    this.#settings = parseSettings(connectString, options);
  }

  /** Called by `LockModule`. */
  connect(context: StoreContext): StoreConnection {
    return new ZooKeeperStoreConnection(this.#settings, context);
  }
}
