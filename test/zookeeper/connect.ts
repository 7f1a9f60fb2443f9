import { ZooKeeperLockStore, type ZooKeeperLockStoreOptions } from 'nestjs-locked/zookeeper';
import { DirectClient, type TestClaim } from '../../lib/testing/contract/direct-client.js';
import { waitUntil } from '../../tools/servers/wait-until.js';

export type Options = ZooKeeperLockStoreOptions & { storeTimeout?: number; prefix?: string };

export function connect(connectString: string, { storeTimeout = 10_000, prefix = 'lock:', ...options }: Options = {}) {
  return new DirectClient(new ZooKeeperLockStore(connectString, options), prefix, storeTimeout, { ttlMs: 30_000 });
}

/** Asks again and again until the key is granted. */
export function acquireWhenFree(client: DirectClient, claim: TestClaim) {
  return waitUntil(() => client.expectGrant(claim));
}
