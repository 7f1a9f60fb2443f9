import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { Cluster, type RedisOptions } from 'ioredis';
import { LockUsageError } from '../../errors.js';
import { ClusterTopology } from './cluster.js';
import type { ClientContext, Topology } from './node-options.js';
import { RedisNode } from './node.js';
import { failOperations, type Operation } from './operation.js';
import { getErrorCode } from './errors.js';
import { isCluster, type RedisConfig } from './source.js';

/** Connects to the deployment that `config` describes. */
export function createTopology(config: RedisConfig, clientContext: ClientContext): Topology {
  const { client } = config;
  if (!isCluster(client)) return new SingleAddressTopology(config.captureOptions(client), clientContext);
  return new ClusterTopology(client, () => config.getCredentials(), clientContext);
}

/** One address for all keys: a server, a proxy, or the primary that Sentinel names. If it redirects, it is a Cluster. */
class SingleAddressTopology implements Topology {
  readonly node: RedisNode;
  private cluster?: ClusterTopology;

  constructor(
    private readonly getRedisOptions: () => RedisOptions,
    private readonly clientContext: ClientContext,
  ) {
    this.node = new RedisNode({
      ...clientContext,
      getRedisOptions,
      onFailure: (operations, error) => this.onFailure(operations, error),
      onTopologyHint: (error) => this.detectCluster(error),
    });
  }

  send(operations: Operation[]): void {
    (this.cluster ?? this.node.sender).send(operations);
  }

  async *list(keyPrefix: string): AsyncGenerator<string[]> {
    try {
      yield* this.node.list(keyPrefix);
    } catch (error) {
      if (!this.cluster) throw error;
      yield* this.cluster.list(keyPrefix);
    }
  }

  close(): void {
    (this.cluster ?? this.node).close();
  }

  private onFailure(operations: Operation[], error: unknown): void {
    this.detectCluster(error);
    if (this.cluster) this.cluster.send(operations);
    else failOperations(operations, getErrorCode(error) === 'MOVED' ? createClusterNodeError() : error);
  }

  private detectCluster(error: unknown): void {
    if (this.cluster || this.clientContext.isQuorumNode || getErrorCode(error) !== 'MOVED') return;
    const { host, port, ...redisOptions } = this.getRedisOptions();
    const getCredentials = (): RedisOptions => {
      const { username, password, tls } = this.getRedisOptions();
      // The slot map may give bare addresses, while the certificate names the host.
      return {
        username,
        password,
        tls: tls && { ...(isIP(host ?? '') ? {} : { servername: host }), ...(tls as ConnectionOptions) },
      };
    };
    const client = new Cluster([{ host, port }], {
      lazyConnect: true,
      redisOptions: { ...redisOptions, disableClientInfo: true, ...getCredentials() },
    });
    this.cluster = new ClusterTopology(client, getCredentials, this.clientContext);
    this.node.close();
  }
}

/** Creates the error for a Cluster among Redlock's nodes. */
export function createClusterNodeError(): LockUsageError {
  return new LockUsageError('RedlockStore: a Cluster is not an independent master. Give it to RedisLockStore.');
}
