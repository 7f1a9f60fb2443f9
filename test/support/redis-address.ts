import { Cluster } from 'ioredis';
import { type LockStore, RedisLockStore, RedlockStore } from 'nestjs-locked';
import { HOST } from '../../tools/servers/ports.js';

export type Topology = 'redis' | 'sentinel' | 'cluster' | 'redlock';

/** Where an app finds its servers, in a form that can be sent to another process. */
export interface Address<Store = Topology> {
  store: Store;
  /** Each server's own port, and the one through which this app reaches it. */
  routes: { port: number; via: number }[];
  sentinel?: { name: string; sentinels: { host: string; port: number }[] };
}

export function createRedisStore({ store, routes, sentinel }: Address): LockStore {
  const endpoints = routes.map(({ via }) => ({ host: HOST, port: via }));
  const natMap = Object.fromEntries(routes.map(({ port }, index) => [`${HOST}:${port}`, endpoints[index]]));
  switch (store) {
    case 'redis':
      return new RedisLockStore(endpoints[0]);
    case 'sentinel':
      return new RedisLockStore({ ...sentinel, natMap });
    case 'cluster':
      return new RedisLockStore(new Cluster(endpoints, { natMap, lazyConnect: true }));
    case 'redlock':
      return new RedlockStore(endpoints);
  }
}
