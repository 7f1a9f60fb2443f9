import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { promisify } from 'node:util';
import zookeeper from 'node-zookeeper-client';
import { HOST } from '../../tools/servers/ports.js';
import { startProxy } from '../../tools/servers/proxy.js';
import { startZooKeeper, type ZooKeeperServer } from '../../tools/servers/zookeeper.js';
import { connect, type Options } from './connect.js';

/** One server for a spec file, and for each test a chroot of its own and the end of all that it opened. */
export function useZooKeeper() {
  const closers: (() => unknown)[] = [];
  const fixture = {
    server: undefined as unknown as ZooKeeperServer,
    chroot: '',

    address: (via?: { port: number }): string => `${HOST}:${(via ?? fixture.server).port}${fixture.chroot}`,

    registerCleanup: (close: () => unknown) => void closers.push(close),

    client(options?: Options, address?: string) {
      const client = connect(address ?? fixture.address(), options);
      fixture.registerCleanup(() => client.dispose());
      return client;
    },

    async proxy() {
      const proxy = await startProxy(fixture.server);
      fixture.registerCleanup(() => proxy.stop());
      return proxy;
    },

    /** A plain client, as an operator would use. */
    async admin(digest?: string) {
      const client = zookeeper.createClient(fixture.server.connectString);
      if (digest) client.addAuthInfo('digest', Buffer.from(digest));
      client.connect();
      await once(client, 'connected');
      fixture.registerCleanup(() => (client.close(), once(client, 'disconnected')));
      const call = <T>(method: keyof typeof client, ...args: unknown[]) =>
        promisify(client[method] as CallableFunction).call(client, ...args) as Promise<T>;
      const listDescendants = async (path: string): Promise<string[]> => {
        const names = await call<string[]>('getChildren', path).catch((error) => {
          if (error.name !== 'NO_NODE') throw error;
          return [];
        });
        const paths = names.map((name) => `${path}/${name}`);
        return [paths, await Promise.all(paths.map(listDescendants))].flat(2);
      };
      return {
        call,
        /** The paths of all nodes of keys and claims, from the key's name on. */
        async nodes() {
          const paths = await listDescendants(`${fixture.chroot}/nestjs-locked`);
          return paths.map((path) => path.slice(`${fixture.chroot}/nestjs-locked/0/`.length)).filter(Boolean);
        },
      };
    },

    async metric(name: string) {
      return Number(new RegExp(`^${name}\\s+(\\S+)`, 'm').exec(await fixture.server.command('mntr'))![1]);
    },
  };

  beforeAll(async () => {
    fixture.server = await startZooKeeper();
  });
  beforeEach(() => {
    fixture.chroot = `/${randomUUID()}`;
  });
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  afterAll(() => fixture.server.stop());
  return fixture;
}
