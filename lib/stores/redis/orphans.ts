import { runQuery } from './commands.js';
import type { ClientContext } from './node-options.js';

/** A result of the `claims` verb. */
type ClaimPage = [cursor: string, claims: [redisKey: string, owner: string, isWaiter: number][]];

const MAX_CONCURRENT_SHARDS = 64;

/**
 * Releases the stored leases and queue entries of the app's disposed claims, for example after a failover that lost
 * their release.
 *
 * @param shardKeys One key of each shard to search.
 */
export async function releaseOrphans(client: ClientContext, shardKeys: readonly string[]): Promise<void> {
  for (let index = 0; index < shardKeys.length; index += MAX_CONCURRENT_SHARDS) {
    const keys = shardKeys.slice(index, index + MAX_CONCURRENT_SHARDS);
    await Promise.allSettled(keys.map((key) => releaseShardOrphans(client, key)));
  }
}

async function releaseShardOrphans({ queue, claims, context }: ClientContext, shardKey: string): Promise<void> {
  let cursor = '0';
  do {
    const [nextCursor, storedClaims] = await runQuery<ClaimPage>(queue, shardKey, context.clientId, 'claims', cursor);
    const orphans = storedClaims.filter(([, owner, isWaiter]) => {
      const claim = claims.get(owner.split('#')[0]);
      return !claim || (!isWaiter && claim.owner !== owner);
    });
    await Promise.all(orphans.map(([redisKey, owner]) => runQuery(queue, redisKey, owner, 'disown')));
    cursor = nextCursor;
  } while (cursor !== '0');
}
