import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { LockModule, LockService, type LockStore, LockStoreError } from 'nestjs-locked';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { startProxy } from '../../tools/servers/proxy.js';
import type { ServerProcess } from '../../tools/servers/server-process.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { compileModule, isHeld, waitUntilStoreUp } from '../support/apps.js';
import { bundleProgram } from '../support/bundle.js';
import { type Scenario, scenario } from '../support/scenario.js';

type Server = ServerProcess & { url: string };

/** Keys that a collation would merge, or that mean something in a query. */
const KEYS = ['a', 'A', 'a ', 'á', '🔒', '🔓', "'\\?", ':name', '$where', '$$NOW', 'a.b'];

export function openDirectClient(test: Scenario, store: LockStore) {
  const directClient = new DirectClient(store, '', 15_000);
  test.use({ close: () => directClient.dispose() });
  return directClient;
}

/** Checks that apps on the two stores exclude each other, both ways. */
export async function expectToShareLocks(test: Scenario, ...stores: [LockStore, LockStore]) {
  const prefix = `${Math.random()}:`;
  const [first, second] = await Promise.all(stores.map((store) => test.app({ store, prefix })));
  const lock = await first.acquire(KEYS, { name: 'naïve 🔒' });
  for (const key of KEYS) expect(await second.tryAcquire(key)).toBeNull();
  expect((await second.inspect(KEYS[0])).holders).toMatchObject([{ name: 'naïve 🔒' }]);
  const listed = [];
  for await (const key of first.list()) listed.push(key);
  expect(listed.sort()).toEqual(KEYS.toSorted());
  await lock.release();
  await second.withLock(KEYS, async () => expect(await first.tryAcquire(KEYS[0])).toBeNull(), { wait: 0 });
}

/** Network failure scenarios for the stores on the kit, at their default settings. */
export function defineOutageScenarios(getServer: () => Server, createStore: (url: string) => LockStore) {
  async function startProxyFor(test: Scenario) {
    const proxy = test.use(await startProxy(getServer()));
    return { proxy, url: getServer().url.replace(`:${getServer().port}`, `:${proxy.port}`) };
  }
  const createDirectApp = (test: Scenario) => test.app({ store: createStore(getServer().url) });

  scenario('in an outage an app boots, gives a LockStoreError, and locks once the server is there', async (test) => {
    const { proxy, url } = await startProxyFor(test);
    proxy.disconnectAll();
    const app = test.use(await compileModule({ imports: [LockModule.forRoot({ store: createStore(url) })] }));
    const locks = (await app.init()).get(LockService);
    for (let count = 0; count < 2; count++) await expect(locks.ping()).rejects.toThrow(LockStoreError);
    proxy.clearFaults();
    await waitUntilStoreUp(locks);
  });

  scenario('connections that are unresponsive are replaced, and a held lock lasts', async (test) => {
    const { proxy, url } = await startProxyFor(test);
    const locks = await test.app({ store: createStore(url) });
    const lock = await locks.acquire('silent:held');
    proxy.blackHole();
    await expect(locks.tryAcquire('silent:other')).rejects.toThrow(LockStoreError);
    proxy.clearFaults({ keepsBrokenConnections: true });
    await waitUntilStoreUp(locks);
    await lock.release();
    await waitUntil(async () => !(await isHeld(locks, 'silent:held')));
  });

  scenario('a write whose reply is lost is confirmed by a read', async (test) => {
    const { proxy, url } = await startProxyFor(test);
    const locks = await test.app({ store: createStore(url) });
    const lost = proxy.dropNextReplyThenDisconnect(/INSERT|insert/);
    expect(await locks.withLock('lost-reply', () => 'ran')).toBe('ran');
    await lost;
    expect(await isHeld(locks, 'lost-reply')).toBe(false);
  });

  scenario('a write that arrives after its caller gave up leaves the key free', async (test) => {
    const { proxy, url } = await startProxyFor(test);
    const [locks, other] = await Promise.all([test.app({ store: createStore(url) }), createDirectApp(test)]);
    await locks.ping();
    const deliver = proxy.holdRequests();
    await expect(locks.tryAcquire('late')).rejects.toThrow(LockStoreError);
    // This call follows the release of the first.
    await waitUntil(() => locks.withLock('late', () => true));
    const held = proxy.connections;
    deliver();
    await waitUntil(() => proxy.connections < held);
    await (await other.acquire('late', { wait: 0 })).release();
  });

  scenario('a process can close the store and exit while the network is silent', async (test) => {
    const { proxy, url } = await startProxyFor(test);
    const program = await bundleProgram(new URL('./kit-closing.ts', import.meta.url));
    const running = promisify(execFile)(process.execPath, [program, url], { timeout: 25_000, killSignal: 'SIGKILL' });
    running.child.stdout!.once('data', () => {
      proxy.blackHole();
      running.child.stdin!.end();
    });
    expect((await running).stdout).toBe('connected\nclosed\n');
  });
}
