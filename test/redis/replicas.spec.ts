import { Redis } from 'ioredis';
import { LockStoreError, RedisLockStore } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { findFreePort } from '../../tools/servers/ports.js';
import { startRedis, startReplica } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import {
  connect,
  runContendedCalls,
  closeAfterTest,
  isIncreasing,
  startApp,
  startReplicated,
  waitForReplicaAcknowledgement,
  waitUntilStoreUp,
  waitForWaiters,
} from './apps.js';

describe('replica acknowledgement', () => {
  it.concurrent('starts a body only once the replica has its lock, also after a hand-off', async () => {
    const { primary, replica } = await startReplicated();
    const apps = [await connect({ redis: primary.url }), await connect({ redis: primary.url })];
    const body = async () =>
      expect(await replica.client.get('lock:order')).toBe(await primary.client.get('lock:order'));
    await Promise.all(
      apps.map(async (locks) => {
        for (let turn = 0; turn < 30; turn++) await locks.withLock('order', body);
      }),
    );
    const { total, tokens } = await runContendedCalls(apps, 'order', 20);
    expect([total, isIncreasing(tokens)]).toEqual([40, true]);
  });

  it.concurrent(
    "undoes a grant that a stalled replica does not acknowledge, and never blocks the user's client",
    async () => {
      const { primary, replica } = await startReplicated();
      const client = closeAfterTest(new Redis(primary.url, { connectionName: 'app' }));
      const id = await client.client('ID');
      const locks = await connect({ redis: client, storeTimeout: 1_000 });
      replica.pause();
      const refused = locks.acquire('order').catch((error) => error);
      const blocked = await waitUntil(async () =>
        /^id=(\d+) .* flags=b/m.exec((await client.client('LIST')) as string),
      );
      expect(Number(blocked[1])).not.toBe(id);
      expect(await refused).toBeInstanceOf(LockStoreError);
      expect((await refused).details).toMatch(/replicas acknowledged/);
      await waitUntil(async () => (await client.exists('lock:order')) === 0);
      replica.resume();
      await waitUntilStoreUp(locks);
    },
  );

  it.concurrent('does not let an unacknowledged renewal move the deadline', async () => {
    const { primary, replica } = await startReplicated();
    const lock = await (await connect({ redis: primary.url })).acquire('order', { ttl: 900 });
    replica.pause();
    await waitUntil(() => lock.signal.aborted);
    expect(lock.signal.reason.message).toMatch(/not renewed in time/);
  });

  it.concurrent('does not let a waiter in on a hand-off that the replica lacks', async () => {
    const { primary, replica } = await startReplicated();
    const [a, b] = [await connect({ redis: primary.url }), await connect({ redis: primary.url, storeTimeout: 500 })];
    const lock = await a.acquire('order');
    const refused = b.acquire('order', { wait: 2_000 }).catch((error) => error);
    await waitForWaiters(a, 'order');
    replica.pause();
    await lock.release();
    expect(await refused).toBeInstanceOf(LockStoreError);
  });

  it.concurrent('notices a replica that comes, and one that goes', async () => {
    const primary = closeAfterTest(await startRedis());
    const locks = await connect({ redis: primary.url, storeTimeout: 1_000 });
    expect(await primary.client.info('commandstats')).not.toMatch(/cmdstat_wait/);
    const replica = closeAfterTest(await startReplica(primary));
    await waitForReplicaAcknowledgement(primary);
    replica.pause();
    await waitUntil(() =>
      locks.ping().then(
        () => false,
        () => true,
      ),
    );
    await replica.kill();
    await waitUntilStoreUp(locks);
  });

  it.concurrent('fails closed on replicas: 2, and waits for none on replicas: 0', async () => {
    const { primary, replica } = await startReplicated();
    const { locks } = await startApp({ store: new RedisLockStore(primary.url, { replicas: 2 }), storeTimeout: 1_000 });
    await expect(locks.acquire('order')).rejects.toHaveProperty(
      'details',
      expect.stringMatching(/1 of the required 2/),
    );
    replica.pause();
    const careless = await connect({ store: new RedisLockStore(primary.url, { replicas: 0 }) });
    expect(await careless.withLock('other', () => 'ran')).toBe('ran');
  });

  it.concurrent('connects again when a demoted primary answers MASTERDOWN, with replicas: 0', async () => {
    const formerPrimary = closeAfterTest(await startRedis({ args: ['--replica-serve-stale-data', 'no'] }));
    const [newPrimary, proxy] = [closeAfterTest(await startRedis()), closeAfterTest(await startProxy(formerPrimary))];
    const locks = await connect({ store: new RedisLockStore({ host: proxy.host, port: proxy.port }, { replicas: 0 }) });
    await locks.withLock('before', () => {});
    proxy.switchTo(newPrimary, { keepsConnections: true });
    await formerPrimary.client.replicaof(formerPrimary.host, await findFreePort());
    expect(await locks.withLock('after', () => 'ran')).toBe('ran');
  });

  it.concurrent('restores a lock whose key is gone after its primary was demoted and promoted again', async () => {
    const [primary, other] = [
      closeAfterTest(await startRedis()),
      closeAfterTest(await startRedis({ args: ['--repl-diskless-sync-delay', '0'] })),
    ];
    const locks = await connect({ redis: primary.url });
    const lock = await locks.acquire('order', { ttl: 600_000 });
    await primary.client.replicaof(other.host, other.port);
    await expect(locks.acquire('other')).rejects.toHaveProperty('details', expect.stringMatching(/READONLY/));
    await waitUntil(async () => (await primary.client.info('replication')).includes('master_link_status:up'));
    await primary.client.replicaof('NO', 'ONE');
    await waitUntilStoreUp(locks);
    expect(await primary.client.exists('lock:order')).toBe(1);
    lock.assertHeld();
  });
});
