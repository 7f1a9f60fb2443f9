import { setTimeout as sleep } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { Cluster as Cluster5 } from 'ioredis5';
import { LockBusyError, LockStoreError, LockUsageError } from 'nestjs-locked';
import { startCluster } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, runContendedCalls, isIncreasing, startApp, waitUntilStoreUp } from './apps.js';

let cluster: Awaited<ReturnType<typeof startCluster>>;
beforeAll(async () => (cluster = await startCluster({ replicas: 1 })));
afterAll(() => cluster.stop());

const client = (options = {}) => new Cluster(cluster.seeds, { lazyConnect: true, ...options });
const twoApps = async () => [await connect({ redis: client() }), await connect({ redis: client() })];

describe('Cluster', () => {
  it('spreads locks over all primaries, each at its plain name', async () => {
    const locks = await connect({ redis: client() });
    const keys = Array.from({ length: 300 }, (_, index) => `spread:${index}`);
    await locks.withLock(keys, async () => {
      const counts = await Promise.all(
        (await cluster.primaries()).map(async (node) => (await node.client.keys('lock:spread:*')).length),
      );
      expect(Math.min(...counts)).toBeGreaterThan(50);
      expect(counts.reduce((sum, count) => sum + count)).toBe(300);
    });
  });

  it('takes keys of different slots in any order, and holds nothing after a time-out', async () => {
    const [a, b] = await twoApps();
    const results = await Promise.all([
      runContendedCalls([a], ['a', 'b'], 20),
      runContendedCalls([b], ['b', 'a', 'a'], 20),
    ]);
    expect(results.map(({ total }) => total)).toEqual([20, 20]);
    await a.acquire('b');
    await expect(b.acquire(['a', 'b'], { wait: 100 })).rejects.toBeInstanceOf(LockBusyError);
    expect((await a.inspect('a')).holders).toEqual([]);
  });

  it.each([
    ['a hash tag as prefix', () => ({ redis: client(), prefix: '{locks}:' })],
    [
      'a keyPrefix and reads from replicas',
      () => ({ redis: client({ redisOptions: { keyPrefix: 'app:' }, scaleReads: 'slave' }) }),
    ],
    ['ioredis 5', () => ({ redis: new Cluster5(cluster.seeds, { lazyConnect: true }) })],
  ])('works with %s', async (_name, options) => {
    const { total } = await runContendedCalls(
      [await connect(options()), await connect(options())],
      ['{x}y', '{}', '}{'],
      5,
    );
    expect(total).toBe(10);
  });

  it('names the fix for half a hash tag', async () => {
    await expect(startApp({ redis: client(), prefix: 'lock{' })).rejects.toBeInstanceOf(LockUsageError);
  });

  it("shares locks with an app that has only one node's URL", async () => {
    const apps = [await connect({ redis: client() }), await connect({ redis: cluster.nodes[0].url })];
    expect((await runContendedCalls(apps, ['url:a', 'url:b', 'url:c'], 5)).total).toBe(10);
  });

  it('renews a lock while its slot moves, and serves callers after', async () => {
    const [a, b] = await twoApps();
    const lock = await a.acquire('moving', { ttl: 1_500 });
    const waiting = runContendedCalls([b], 'moving', 5);
    const migration = await cluster.beginMigration(slotOf('lock:moving'));
    await sleep(700);
    await migration.moveKeys();
    await sleep(1_600);
    await migration.finish();
    lock.assertHeld();
    await lock.release();
    const { total, tokens } = await waiting;
    expect([total, isIncreasing([lock.fencingToken, ...tokens])]).toEqual([5, true]);
  });

  it('loses no update through a failover under load', async () => {
    const apps = await twoApps();
    const held = await apps[0].acquire('{busy}held', { ttl: 120_000 });
    let [counter, done, running] = [0, 0, true];
    const tokens: number[] = [];
    const add = async ({ fencingToken }: { fencingToken: number }) => {
      const seen = counter;
      tokens.push(fencingToken);
      await sleep(1);
      counter = seen + 1;
      done++;
    };
    const load = Promise.all(
      [...apps, ...apps].map(async (locks) => {
        while (running)
          await locks
            .withLock('{busy}', add, { ttl: 2_000 })
            .catch((error) => expect(error).toBeInstanceOf(LockStoreError));
      }),
    );
    await waitUntil(() => done > 20);
    await cluster.failover(slotOf('busy'));
    const atFailover = done;
    await waitUntil(() => done > atFailover + 20);
    running = false;
    await load;
    await waitUntilStoreUp(apps[1]);
    expect([counter, isIncreasing(tokens)]).toEqual([done, true]);
    held.assertHeld();
    expect(await apps[1].tryAcquire('{busy}held')).toBeNull();
  });
});
