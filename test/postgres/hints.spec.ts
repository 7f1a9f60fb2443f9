import { setTimeout as sleep } from 'node:timers/promises';
import type { BusyResult } from '../../lib/core/contract/store.js';
import type { DirectClient, TestClaim } from '../../lib/testing/contract/direct-client.js';
import { startPgBouncer, startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { startProxy } from '../../tools/servers/proxy.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { cleanUp, connect, waitUntilListening, openSession, createUserPool } from './clients.js';

let server: PostgresServer;
let bouncer: PostgresServer;

beforeAll(async () => {
  server = await startPostgres();
  bouncer = await startPgBouncer(server, { settings: { default_pool_size: 1 } });
});
afterEach(cleanUp);
afterAll(async () => {
  await bouncer.stop();
  await server.stop();
});

const getRetryAfterMs = async (client: DirectClient, claim: TestClaim) =>
  ((await client.acquire(claim)) as BusyResult).retryAfterMs;

/** Has `waiting` wait for a key of another process, and expects it to be told of the release. */
async function expectToBeWoken(waiting: DirectClient) {
  const other = connect(server.url, { listen: false });
  const holder = await other.holdKey();
  const waiter = waiting.createClaim(holder.key);
  expect(await waiting.acquire(waiter)).toEqual({ status: 'busy', heartbeatMs: 6_000 });
  await other.release(holder);
  await waitUntil(() => waiting.wokenOwners.includes(waiter.owner));
}

describe('on a direct connection', () => {
  it('notifies only when someone waits, and only the front of the queue', async () => {
    const holding = connect(server.url, { listen: false });
    const waiting = await waitUntilListening(connect(createUserPool({ connectionString: server.url })));
    const { key } = await waiting.holdKey();
    const [{ channel }] = await server.query('SELECT channel FROM nestjs_locked.lock_claims WHERE key = $1', [key]);
    const heard: unknown[] = [];
    const witness = (await openSession(server)).on('notification', ({ payload }) => heard.push(payload));
    await witness.query(`LISTEN ${channel}`);

    await holding.release(await holding.holdKey('queue'));
    const holder = await holding.holdKey('queue');
    const waiters = [waiting.createClaim('queue')];
    while (waiters.length < 6) waiters.push(waiting.createClaim('queue'));
    await Promise.all(waiters.map(waiting.acquire));
    await holding.release(holder);
    await server.query(`NOTIFY ${channel}, 'end'`);
    await waitUntil(() => heard.includes('end') && waiting.wokenOwners.length > 0);
    expect(heard).toEqual([
      expect.stringMatching(`^grant ${waiters[0].owner} `),
      ...waiters.slice(1, 4).map(({ owner }) => `standby ${owner} 1000`),
      'end',
    ]);
    expect(waiting.wokenOwners[0]).toBe(waiters[0].owner);
    expect([...waiting.directGrants.keys()]).toEqual([waiters[0].owner]);
  });

  it('tells a holder in another process of a forced release', async () => {
    const client = await waitUntilListening(connect(server.url));
    const { key, owner } = await client.holdKey();
    expect(await connect(server.url).connection.forceRelease(key, owner)).toBe(true);
    await waitUntil(() => client.recheckedOwners.includes(owner));
  });

  it('has a waiter ask again when the lease ends', async () => {
    const client = await waitUntilListening(connect(server.url));
    const holder = client.createClaim(undefined, { ttlMs: 200 });
    const [, pause] = await Promise.all([
      client.acquire(holder),
      getRetryAfterMs(client, client.createClaim(holder.key)),
    ]);
    expect(pause).toBe(200);
  });

  it('wakes all waiters when the listening connection is killed, and listens again', async () => {
    const client = await waitUntilListening(connect(server.url));
    await server.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
    await waitUntil(() => client.wokenOwners.includes(undefined));
    await client.holdKey();
    await expectToBeWoken(await waitUntilListening(client));
  });

  it('polls, and warns, when LISTEN succeeds but delivers nothing', async () => {
    const client = connect(server.url, { listen: server.url.replace(/postgres$/, 'template1'), storeTimeout: 200 });
    const { key } = await connect(server.url).holdKey();
    await waitUntil(async () => (await client.connection.inspect(key)) && client.warnings.length > 0);
    expect(client.warnings).toEqual([expect.stringMatching(/LISTEN does not work.*"listen"/)]);
    expect(await waitUntil(async () => [await getRetryAfterMs(client, client.createClaim(key))])).toEqual([5]);
  });

  it('finds out that the listening connection has gone silent, and replaces it', async () => {
    const proxy = await startProxy(server);
    const listen = { host: proxy.host, port: proxy.port, user: 'postgres' };
    const client = await waitUntilListening(connect(server.url, { listen, storeTimeout: 500 }));
    const waiter = client.createClaim((await client.holdKey()).key);
    proxy.blackHole();
    await waitUntil(async () => (await client.acquire(waiter)) && client.wokenOwners.includes(undefined));
    proxy.clearFaults({ keepsBrokenConnections: true });
    await waitUntil(async () => (await client.acquire(waiter)) && client.recheckedOwners.includes(undefined));
    await expectToBeWoken(client);
    await proxy.stop();
  });
});

describe('behind PgBouncer in transaction mode', () => {
  const channels = () => bouncer.query('SELECT pg_listening_channels()');

  it('never listens, and polls fastest at the head of a queue that moves', async () => {
    const client = connect(bouncer.url);
    const holder = await client.holdKey();
    const queue = [0, 1, 2].map(() => client.createClaim(holder.key));
    const ask = () => Promise.all(queue.map((waiter) => getRetryAfterMs(client, waiter)));
    expect(await ask()).toEqual([5, 10, 15]);
    await sleep(200);
    expect((await ask()).filter((pause = Infinity) => pause < 40)).toEqual([]);
    const [, pauses] = await Promise.all([client.release(queue.shift()!), ask()]);
    expect(pauses).toEqual([5, 10]);

    const withChannel = 'SELECT FROM nestjs_locked.lock_claims WHERE key = $1 AND channel IS NOT NULL';
    await waitUntil(async () => (await server.query(withChannel, [(await client.holdKey()).key])).length === 0);
    expect(await channels()).toEqual([]);
    expect(client.warnings).toEqual([]);
  });

  it('is notified on a direct connection, if one is named', async () => {
    await expectToBeWoken(await waitUntilListening(connect(bouncer.url, { listen: server.url })));
  });

  it('warns and stops listening, if PgBouncer itself is named', async () => {
    const client = connect(bouncer.url, { listen: bouncer.url, storeTimeout: 300 });
    await waitUntil(async () => (await client.holdKey()) && client.warnings.length > 0);
    expect(client.warnings).toEqual([expect.stringContaining('pooler')]);
    await waitUntil(async () => (await channels()).length === 0);
  });
});
