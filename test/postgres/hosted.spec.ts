// What hosted services do, imitated in front of a real server. Apps run at the default settings.
import { readFile, writeFile } from 'node:fs/promises';
import { LockService, LockStoreError } from 'nestjs-locked';
import { lockSchemaSql, PostgresLockStore } from 'nestjs-locked/postgres';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { startApp } from '../support/apps.js';
import { scenario } from '../support/scenario.js';
import { cleanUp, connect, waitUntilListening, createUserPool } from './clients.js';
import { startServerlessProxy } from './serverless-proxy.js';

let server: PostgresServer;
beforeAll(async () => {
  server = await startPostgres();
  await server.query(lockSchemaSql());
});
afterAll(async () => {
  await cleanUp();
  await server.stop();
});

const boot = async (url: string): Promise<LockService> => (await startApp({ store: new PostgresLockStore(url) })).locks;

describe('a database that takes 3 s to wake', () => {
  scenario('serves the first call of an app', async (test) => {
    const proxy = test.use(await startServerlessProxy(server));
    proxy.suspend(3_000);
    const locks = await boot(proxy.url);
    expect(await locks.withLock('at boot', () => 'ran')).toBe('ran');
  });

  scenario("serves a call through the user's pool after it was suspended", async (test) => {
    const proxy = test.use(await startServerlessProxy(server));
    const pool = createUserPool({ connectionString: proxy.url }).on('error', () => {});
    const locks = await test.app({ store: new PostgresLockStore(pool) });
    proxy.suspend(3_000);
    expect(await locks.withLock('after a pause', () => 'ran')).toBe('ran');
  });
});

scenario('a database that never wakes gives a store error, not "busy"', async (test) => {
  const proxy = test.use(await startServerlessProxy(server));
  proxy.suspend(600_000);
  await expect((await boot(proxy.url)).tryAcquire('never')).rejects.toThrow(LockStoreError);
});

it.concurrent('a refused connection is an error, never a deferral', async () => {
  const client = connect(`postgres://postgres@${HOST}:${await findFreePort()}/postgres`);
  await expect(client.acquireOnce(client.createClaim())).rejects.toThrow('ECONNREFUSED');
});

scenario('a waiter is notified behind a proxy that invents process ids', async (test) => {
  const proxy = test.use(await startServerlessProxy(server));
  const other = connect(server.url, { listen: false });
  for (const url of [proxy.url, `${proxy.url}?application_name=it's+a+shop`]) {
    const client = await waitUntilListening(connect(url));
    const holder = await other.holdKey();
    const waiter = await client.joinQueue(holder.key);
    await other.release(holder);
    await waitUntil(() => client.directGrants.has(waiter.owner));
  }
});

scenario('no statement meets a condition for which RDS Proxy pins a connection', async (test) => {
  const proxy = test.use(await startServerlessProxy(server));
  const client = connect(proxy.url, { listen: false, prefix: 'pinning:' });
  const holders = await Promise.all(
    Array.from({ length: 1_000 }, (_, n) => client.holdKey(undefined, { minHoldMs: n % 20 })),
  );
  await Promise.all([...holders.map(client.renew), client.listKeys(), client.connection.inspect('none')]);
  await Promise.all(holders.map(client.release));

  expect(proxy.statements.length).toBeGreaterThan(5);
  for (const statement of proxy.statements) {
    expect(statement).toMatch(/^BEGIN [^]*; COMMIT\0$/);
    expect(statement.replace(/\$\$\[.*\]\$\$/, '')).not.toMatch(/\bSET (?!LOCAL)|set_config|setval|PREPARE|LISTEN/);
    expect(Buffer.byteLength(statement)).toBeLessThanOrEqual(16_000);
  }
});

it.concurrent('a config keeps its address and database, and gives each connection its present password', async () => {
  await server.query("CREATE ROLE rotating LOGIN SUPERUSER PASSWORD 'first'");
  const [{ hba_file: path }] = await server.query('SHOW hba_file');
  await writeFile(path, `host all rotating ${HOST}/32 scram-sha-256\n${await readFile(path, 'utf8')}`);
  await server.query('SELECT pg_reload_conf()');
  const config = { host: HOST, port: server.port, user: 'rotating', password: 'first', database: 'postgres' };
  await waitUntil(
    async () =>
      (await Promise.allSettled([createUserPool({ ...config, password: 'x' }).query('')]))[0].status === 'rejected',
  );
  const client = await waitUntilListening(connect(config));
  const holder = await client.holdKey();

  await server.query("ALTER ROLE rotating PASSWORD 'second'");
  Object.assign(config, { password: 'second', database: 'template1' });
  await server.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'rotating'");
  await waitUntil(() => client.wokenOwners.includes(undefined));
  expect(await client.renew(holder)).toBe(true);
  await waitUntilListening(client);
});
