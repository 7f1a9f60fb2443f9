import { once } from 'node:events';
import { Cluster, Redis } from 'ioredis';
import type { Job } from '../job.js';

/** Connected clients, one for each independent server. A Cluster is one, and has the commands of a `Redis`. */
export async function connect({
  store,
  urls,
  pipelining,
}: Pick<Job, 'store' | 'urls' | 'pipelining'>): Promise<Redis[]> {
  const options = { enableAutoPipelining: pipelining };
  const clients =
    store === 'cluster' ? [new Cluster(urls, options) as unknown as Redis] : urls.map((url) => new Redis(url, options));
  await Promise.all(clients.map((client) => once(client, 'ready')));
  return clients;
}

/** Returns the `count` keys of the call `id`. */
export function createKeys(id: string, count: number): string[] {
  const keys = [`job:${id}`];
  while (keys.length < count) keys.push(`job:${id}:${keys.length}`);
  return keys;
}

/** A peer's connection pool size. A single process gets 20, so that more commits share a flush. */
export function getPoolSize({ processes }: Job): number {
  return processes === 1 ? 20 : 10;
}
