import type { Redis } from 'ioredis';
import type { LockStore, StoreConnection, StoreContext } from '../../core/contract/store.js';
import { LockUsageError } from '../../errors.js';
import { isCluster, type RedisSource, RedisConfig } from '../redis/source.js';
import { createClusterNodeError } from '../redis/topology.js';
import { NodeClient } from '../redis/node-client.js';
import { createDuplicateNodeError, NodeGroup } from './node-group.js';
import { RedlockConnection } from './redlock.connection.js';

/**
 * Keeps each lock on a majority of independent Redis masters, usually 3 or 5, so that locking outlasts the loss of the
 * others. It has exclusive locks only.
 */
export class RedlockStore implements LockStore {
  readonly #configs: readonly RedisConfig[];

  constructor(masters: readonly RedisSource[]) {
    if (!Array.isArray(masters) || masters.length === 0) {
      throw new LockUsageError('RedlockStore: give an array of independent Redis masters, usually 3 or 5.');
    }
    this.#configs = Array.from(masters, (master: RedisSource) => {
      const config = new RedisConfig(master);
      if (isCluster(config.client)) throw createClusterNodeError();
      return config;
    });
    const addresses = this.#configs.map(({ client }) => getAddress(client as Redis));
    addresses.forEach((address, index) => {
      if (addresses.indexOf(address) < index) throw createDuplicateNodeError(addresses.indexOf(address), index);
    });
  }

  connect(context: StoreContext): StoreConnection {
    const nodes = this.#configs.map(
      (config) => new NodeClient(config, context, { replicaCount: 0, isQuorumNode: true }),
    );
    return new RedlockConnection(new NodeGroup(nodes));
  }
}

/** The database is left out: two databases of one server fail together. */
function getAddress(client: Redis): unknown {
  const { Connector, sentinels, name, path, host = 'localhost', port } = client.options;
  if (Connector) return client;
  if (sentinels) return JSON.stringify([name, sentinels.map((sentinel) => [sentinel.host, sentinel.port])]);
  return path || `${host.toLowerCase().replace(/^localhost$/, '127.0.0.1')}:${port}`;
}
