import net from 'node:net';
import type { AcquireResult, LockStore } from 'nestjs-locked';
import { MongoLockStore } from 'nestjs-locked/mongodb';
import { MySqlLockStore } from 'nestjs-locked/mysql';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { HOST } from '../../../tools/servers/ports.js';
import { createRedisStore } from '../../support/redis-address.js';
import type { StoreDefect, WorkerConfig } from '../protocol.js';

const SESSION_TIMEOUT_MS = 3_000;

const DEFECTS: Record<StoreDefect, (result: AcquireResult) => AcquireResult> = {
  'grants a held key': (result) =>
    result.status === 'busy' ? { status: 'granted', token: Date.now() * 1_000, tokenCount: 1 } : result,
  'repeats its tokens': (result) => (result.status === 'granted' ? { ...result, token: 1 } : result),
};

export function createStore(config: WorkerConfig): LockStore {
  return config.defect ? injectDefect(createCorrectStore(config), DEFECTS[config.defect]) : createCorrectStore(config);
}

function createCorrectStore({ store, routes, sentinel }: WorkerConfig): LockStore {
  const proxies = routes.map(({ via }) => `${HOST}:${via}`).join();
  switch (store) {
    case 'postgres':
      return new PostgresLockStore(`postgres://postgres@${proxies}/postgres`);
    case 'mysql':
      return new MySqlLockStore(`mysql://root@${proxies}/test`);
    case 'mongodb':
      redirectToProxies(routes);
      return new MongoLockStore(`mongodb://${routes.map(({ port }) => `${HOST}:${port}`)}/test?replicaSet=locks`);
    case 'zookeeper':
      return new ZooKeeperLockStore(proxies, { sessionTimeout: SESSION_TIMEOUT_MS });
    default:
      return createRedisStore({ store, routes, sentinel });
  }
}

/** The MongoDB driver connects to the addresses that the members advertise, and has no option to map them. */
function redirectToProxies(routes: WorkerConfig['routes']): void {
  net.createConnection = ((options: net.TcpNetConnectOpts) =>
    net.connect({ ...options, port: routes.find(({ port }) => port === options.port)!.via })) as typeof net.connect;
}

function injectDefect(store: LockStore, transformResult: (result: AcquireResult) => AcquireResult): LockStore {
  return {
    connect(context) {
      const connection = store.connect(context);
      const createClaim = connection.createClaim.bind(connection);
      connection.createClaim = (request) => {
        const claim = createClaim(request);
        const acquire = claim.acquire.bind(claim);
        claim.acquire = (minHoldMs, tokenCount) => acquire(minHoldMs, tokenCount).then(transformResult);
        return claim;
      };
      return connection;
    },
  };
}
