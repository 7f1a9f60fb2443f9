import { startRedis } from '../../tools/servers/redis.js';
import { startCluster } from '../../tools/servers/redis-cluster.js';
import { createRedisStore } from '../support/redis-address.js';
import { type Scenario, scenario } from '../support/scenario.js';

const SERVERS = {
  redis: async (test: Scenario) => [test.use(await startRedis())],
  redlock: (test: Scenario) => Promise.all([0, 1, 2].map(async () => test.use(await startRedis()))),
  cluster: async (test: Scenario) => test.use(await startCluster()).nodes,
};

for (const store of ['redis', 'redlock', 'cluster'] as const) {
  scenario(`on ${store}, a minHold survives two flushes of every server after its release`, async (test) => {
    const servers = await SERVERS[store](test);
    const routes = servers.map(({ port }) => ({ port, via: port }));
    const [holder, other] = await Promise.all(
      [0, 1].map(() => test.app({ store: createRedisStore({ store, routes }) })),
    );
    await holder.withLock('job', () => {}, { minHold: 60_000 });

    for (let count = 0; count < 2; count++) {
      await Promise.all(servers.map(({ client }) => client.flushall()));
      expect(await other.tryAcquire('job')).toBeNull();
    }
  });
}
