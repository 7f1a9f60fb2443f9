import { Cluster, Redis } from 'ioredis';
import { LockStoreError, LockUsageError, RedisLockStore, RedlockStore } from 'nestjs-locked';
import { startProxy } from '../../tools/servers/proxy.js';
import { startCluster, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { waitUntilStoreUp } from '../support/apps.js';
import { scenario } from '../support/scenario.js';

scenario('pods lock in one database, though the app selects another after boot and one reconnects', async (s) => {
  const server = s.use(await startRedis());
  const proxy = s.use(await startProxy(server));
  const clients = [server, proxy].map(({ port, host }) => s.use(new Redis(port, host).on('error', () => {})));
  const [connected, reconnecting] = await Promise.all(clients.map((redis) => s.app({ redis })));
  await Promise.all(clients.map((client) => client.select(8)));
  await connected.acquire('order');

  proxy.disconnectAll();
  proxy.clearFaults();
  await waitUntilStoreUp(reconnecting);
  expect(await reconnecting.tryAcquire('order')).toBeNull();
});

for (const kind of ['Redis', 'Cluster']) {
  scenario(`locks recover when the password of a ${kind} client is rotated`, async (s) => {
    const nodes = kind === 'Cluster' ? s.use(await startCluster()).nodes : [s.use(await startRedis())];
    const callOnAllNodes = (...command: [string, ...string[]]) =>
      Promise.all(nodes.map(({ client }) => client.call(...command)));
    await callOnAllNodes('ACL', 'SETUSER', 'app', 'on', '>old', '~*', '&*', '+@all');
    const [{ host, port }, credentials] = [nodes[0], { username: 'app', password: 'old' }];
    const client =
      kind === 'Cluster'
        ? new Cluster([{ host, port }], { redisOptions: credentials, lazyConnect: true })
        : new Redis({ host, port, ...credentials, lazyConnect: true });
    const locks = await s.app({ redis: s.use(client) });
    const keys = Array.from({ length: 10 }, (_, index) => `order:${index}`);
    await locks.withLock(keys, () => {});

    (client instanceof Cluster ? client.options.redisOptions! : client.options).password = 'new';
    await callOnAllNodes('ACL', 'SETUSER', 'app', 'resetpass', '>new');
    await callOnAllNodes('CLIENT', 'KILL', 'USER', 'app');
    expect(await waitUntil(() => locks.withLock(keys, () => 'ran'))).toBe('ran');
  });
}

scenario('a URL works with spaces or a line end around it, and with its scheme in capitals', async (s) => {
  const server = s.use(await startRedis());
  const urls = [`${server.url}/2\n`, `  ${server.url}/2 \r\n`, `${server.url.replace('redis', 'REDIS')}/2`];
  const stores = urls.flatMap((url) => [new RedisLockStore(url), new RedlockStore([url])]);
  const [holder, ...others] = await Promise.all(
    [new RedisLockStore(`${server.url}/2`), ...stores].map((store) => s.app({ store })),
  );
  await holder.acquire('order');
  expect(await Promise.all(others.map((locks) => locks.tryAcquire('order')))).toEqual(others.map(() => null));
});

scenario('a missing ACL permission is named in the error', async (s) => {
  const server = s.use(await startRedis());
  await server.client.call('ACL', 'SETUSER', 'app', 'on', '>secret', '~*', '&*', '+@all');
  const locks = await s.app({ redis: server.url.replace('//', '//app:secret@') });
  const getErrorWithoutPermission = async (command: string) => {
    await server.client.call('ACL', 'SETUSER', 'app', '+@all', `-${command}`);
    return locks.acquire('order', { mode: 'shared' }).catch((error) => error);
  };
  for (const command of ['zadd', 'evalsha']) {
    const error = await getErrorWithoutPermission(command);
    expect([LockStoreError, LockUsageError]).toContain(error.constructor);
    expect(error.details).toMatch(new RegExp(command, 'i'));
  }
});

it('a node-redis client gets an error that says to pass its URL', () => {
  const client = { options: { url: 'redis://localhost' }, isOpen: false, isReady: false, duplicate: () => client };
  expect(() => new RedisLockStore(client as never)).toThrow(/node-redis.*URL/s);
});
