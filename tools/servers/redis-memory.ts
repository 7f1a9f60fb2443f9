import type { RedisServer } from './redis-server.js';
import { waitUntil } from './wait-until.js';

const HEADROOM_BYTES = 2 * 1024 * 1024;
const ENTRY = 'x'.repeat(16 * 1024);
/** On a cluster, a node accepts only the hash tags of its own slots. */
const TAGS = [...'abcdefghijklmnop'];

/** Limits the server to a little more memory than it uses now. */
export async function limitMemory(server: RedisServer, policy: string): Promise<void> {
  await server.client.config('SET', 'maxmemory-policy', policy);
  await server.client.config('SET', 'maxmemory', Number(await server.info('used_memory')) + HEADROOM_BYTES);
}

/** Writes cache entries that expire in an hour, until the server has evicted that many more keys. */
export async function fillWithCache(server: RedisServer, evictions: number): Promise<void> {
  const getEvictedCount = async (): Promise<number> => Number(await server.info('evicted_keys'));
  const targetCount = (await getEvictedCount()) + evictions;
  let entryIndex = 0;
  await waitUntil(async () => {
    await Promise.allSettled(TAGS.map((tag) => server.client.set(`cache:{${tag}}${entryIndex++}`, ENTRY, 'EX', 3_600)));
    return (await getEvictedCount()) >= targetCount;
  }, 50_000);
}

/** Lifts the limit, and deletes the cache entries. */
export async function clearCache({ client }: RedisServer): Promise<void> {
  await client.config('SET', 'maxmemory', 0);
  await Promise.all((await client.keys('cache:*')).map((key) => client.del(key)));
}
