import { setTimeout as sleep } from 'node:timers/promises';
import type { LockService } from 'nestjs-locked';
import { startRedis, startReplica } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { closeAfterTest } from '../support/apps.js';

export { connect, closeAfterTest, startApp, waitUntilStoreUp, waitForWaiters } from '../support/apps.js';

type Server = Awaited<ReturnType<typeof startRedis>>;

/** A replica counts only once its primary has seen it acknowledge. */
export const waitForReplicaAcknowledgement = (primary: Server) =>
  waitUntil(async () => /state=online,offset=[1-9]/.test(await primary.client.info('replication')));

export async function startReplicated() {
  const primary = closeAfterTest(await startRedis());
  const replica = closeAfterTest(await startReplica(primary));
  await waitForReplicaAcknowledgement(primary);
  return { primary, replica };
}

/** Has the apps add to a counter by read, pause and write, and gives the total and the tokens in order. */
export async function runContendedCalls(apps: LockService[], keys: string | string[], callsEach: number) {
  const result = { total: 0, tokens: [] as number[] };
  const add = (locks: LockService) =>
    locks.withLock(
      keys,
      async (lock) => {
        const seen = result.total;
        result.tokens.push(lock.fencingToken);
        await sleep(1);
        result.total = seen + 1;
      },
      { wait: 30_000 },
    );
  await Promise.all(apps.flatMap((locks) => Array.from({ length: callsEach }, () => add(locks))));
  return result;
}

export const isIncreasing = (tokens: number[]) =>
  tokens.every((token, index) => index === 0 || token > tokens[index - 1]);
