import { execFile } from 'node:child_process';
import { Socket } from 'node:net';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { lockSchemaSql, PostgresLockStore } from 'nestjs-locked/postgres';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { startProxy, type TcpProxy } from '../../tools/servers/proxy.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect as connectApp } from '../support/apps.js';
import { cleanUp, connect, waitUntilListening, createUserPool } from './clients.js';

let server: PostgresServer;
let proxy: TcpProxy;
let proxied: string;

beforeAll(async () => {
  // A commit that does not ask to be written out stays in memory for ten seconds, and a crash loses it.
  server = await startPostgres({ settings: { synchronous_commit: 'off', wal_writer_delay: '10s' } });
  await server.query(`${lockSchemaSql()}; SET LOCAL synchronous_commit = on`);
});
beforeEach(async () => {
  proxy = await startProxy(server);
  proxied = server.url.replace(`${server.port}`, `${proxy.port}`);
});
afterEach(async () => {
  proxy.clearFaults();
  await cleanUp();
  await proxy.stop();
});
afterAll(() => server.stop());

describe('a crash of a server whose default is synchronous_commit = off', () => {
  it('loses no grant, and no token', async () => {
    const client = connect(server.url, { listen: false });
    const anHourAhead = (await client.holdKey()).token + 3_600e6;
    await server.query(`SELECT setval('nestjs_locked.lock_tokens', $1)`, [anHourAhead]);
    const holder = await client.holdKey();
    await server.restart();
    expect(await client.acquire(client.createClaim(holder.key))).toMatchObject({ status: 'busy' });
    expect((await client.holdKey()).token).toBeGreaterThan(holder.token);
  });

  it('loses no renewal', async () => {
    const client = connect(server.url, { listen: false });
    const holder = await client.holdKey();
    await client.renew({ ...holder, minHoldMs: 600_000 });
    await server.restart();
    expect((await client.connection.inspect(holder.key)).holders[0].expiresIn).toBeGreaterThan(holder.ttlMs);
  });

  it('loses no grant to a waiter that was woken in the same batch', async () => {
    const client = connect(server.url, { listen: false });
    const holder = await client.holdKey();
    const readers = [0, 1].map(() => client.createClaim(holder.key, { mode: 'shared' }));
    await Promise.all([...readers.map(client.acquire), client.release(holder), client.acquire(readers[0])]);
    await server.restart();
    expect(await client.renew(readers[0])).toBe(true);
  });
});

describe('a broken connection', () => {
  it('fails calls while the server is unreachable from the start, and then recovers', async () => {
    proxy.disconnectAll();
    const client = connect(proxied);
    await expect(client.holdKey('at boot')).rejects.toThrow();
    proxy.clearFaults();
    expect(await client.holdKey('at boot')).toHaveProperty('token');
    await waitUntilListening(client);
  });

  it('counts an acquire whose reply was lost as granted once, and such a release as done', async () => {
    const locks = await connectApp({ store: new PostgresLockStore(proxied, { listen: false }) });
    const [lock] = await Promise.all([locks.acquire('lost reply'), proxy.dropNextReplyThenDisconnect('"acquire"')]);
    expect(await locks.inspect('lost reply')).toMatchObject({ holders: [{ name: 'unnamed' }], waiting: 0 });
    await Promise.all([lock.release(), proxy.dropNextReplyThenDisconnect('"release"')]);
    expect(lock.signal.aborted).toBe(false);
    expect(await locks.inspect('lost reply')).toEqual({ holders: [], waiting: 0 });
  });

  it("replaces a dead connection that it opened with the settings of the user's pool", async () => {
    const client = connect(createUserPool({ connectionString: proxied }), { listen: false });
    await client.holdKey();
    proxy.disconnectAll();
    proxy.clearFaults();
    expect(await client.holdKey()).toHaveProperty('token');
  });

  it('survives a connection that is ended in the packet that opens it', async () => {
    // The server's greeting stays unread until its farewell has joined it.
    const deaf = new Socket().pause();
    const sockets = [deaf];
    const stream = () => sockets.shift() ?? new Socket();
    const pool = createUserPool({ connectionString: server.url, application_name: 'doomed', stream });
    const holding = connect(pool, { listen: false }).holdKey();
    const doomed = `FROM pg_stat_activity WHERE application_name = 'doomed' AND state = 'idle'`;
    await waitUntil(async () => (await server.query(`SELECT pg_terminate_backend(pid) ${doomed}`)).length > 0);
    await waitUntil(async () => (await server.query(`SELECT ${doomed}`)).length === 0);
    deaf.resume();
    expect(await holding).toHaveProperty('token');
  });

  it('drops a connection that has gone silent, and reports the outcome of its release as unknown', async () => {
    const client = connect(createUserPool({ connectionString: proxied }), { listen: false, storeTimeout: 500 });
    const holder = await waitUntil(() => client.holdKey());
    proxy.dropReplies();
    await expect(client.release(holder)).rejects.toThrow('did not answer within 500 ms');
    expect(client.openClaim(holder).outcomeUnknownUntil).toBeGreaterThan(0);
    proxy.clearFaults({ keepsBrokenConnections: true });
    await waitUntil(async () => [await client.release(holder)]);
    expect(await client.getOwners(holder.key)).toEqual([]);
  });

  it('takes no key with an acquire that arrives after its own release', async () => {
    const client = connect(proxied, { listen: false, storeTimeout: 300 });
    await waitUntil(() => client.holdKey());
    const claim = client.createClaim();
    proxy.delay(900);
    await expect(client.acquire(claim)).rejects.toThrow('did not answer');
    proxy.clearFaults();
    await waitUntil(() => client.release(claim).then(() => true));
    await waitUntil(() => proxy.connections === 1);
    expect(await connect(server.url).connection.inspect(claim.key)).toEqual({ holders: [], waiting: 0 });
  });

  it('frees a key that an acquire took after its resent copy was released', async () => {
    const sockets: Socket[] = [];
    const stream = () => sockets[sockets.push(new Socket()) - 1];
    const store = new PostgresLockStore(createUserPool({ connectionString: proxied, stream }), { listen: false });
    const [locks, observer] = [await connectApp({ store, prefix: '' }), connect(server.url)];
    const deliver = proxy.holdRequests();
    const { bytesWritten } = sockets[0];
    const acquiring = locks.acquire('resent');
    await waitUntil(() => sockets[0].bytesWritten > bytesWritten);
    sockets[0].end().destroy();
    await (await acquiring).release();
    deliver();
    await waitUntil(() => proxy.connections === 1);
    await waitUntil(async () => (await observer.getOwners('resent')).length === 0, 10_000);
  });

  it('leaves a connection that has become read-only, as after a failover', async () => {
    const pool = createUserPool({ connectionString: server.url, max: 1 });
    const client = connect(pool, { listen: false });
    await client.holdKey();
    await pool.query('SET default_transaction_read_only = on');
    expect(await client.holdKey()).toHaveProperty('token');
  });

  it('does not keep the process alive after close', async () => {
    const script = fileURLToPath(new URL('close-while-unresponsive.ts', import.meta.url));
    const args = ['--import', 'tsx', script, `${server.port}`];
    const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 30_000 });
    expect(stdout).toBe('rejected rejected\n');
  });
});
