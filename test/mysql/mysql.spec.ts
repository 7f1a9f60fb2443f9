import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';
import mysql, { type PoolOptions } from 'mysql2';
import { createPool } from 'mysql2/promise';
import { LockStoreError, LockUsageError } from 'nestjs-locked';
import { lockTableSql, MySqlLockStore } from 'nestjs-locked/mysql';
import { type MySqlServer, startMariaDb, startMySql } from '../../tools/servers/mysql.js';
import { startProxy } from '../../tools/servers/proxy.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { expectToShareLocks, defineOutageScenarios, openDirectClient } from '../contract/kit-stores.js';
import { isHeld, waitUntilStoreUp } from '../support/apps.js';
import { scenario } from '../support/scenario.js';

const NAMES = ['MySQL', 'MariaDB'] as const;
const servers = {} as Record<(typeof NAMES)[number], MySqlServer>;

beforeAll(async () => void ([servers.MySQL, servers.MariaDB] = await Promise.all([startMySql(), startMariaDb()])));
afterAll(() => Promise.all(Object.values(servers).map((server) => server.stop())));

for (const name of NAMES) {
  scenario(
    `on ${name} rows have the documented format, and those of crashes and releases are deleted`,
    async (test) => {
      const server = servers[name];
      const open = () => openDirectClient(test, new MySqlLockStore(server.url, { table: 'swept' }));
      const [directClient, crashed] = [open(), open()];
      const claim = directClient.createClaim('held', { name: 'job' });
      const { token } = await directClient.expectGrant(claim);
      const used = Array.from({ length: 1_100 }, (_, index) => crashed.createClaim(`used:${index}`, { ttlMs: 100 }));
      await Promise.all(used.map((other) => crashed.expectGrant(other)));
      await crashed.crash();

      const sql = 'SELECT CAST(lock_key AS CHAR) AS `key`, CAST(value AS CHAR) AS value, expires_at FROM swept';
      const [watermark, row] = await waitUntil(async () => {
        const rows = await server.query<{ key: string; value: string; expires_at: number }>(
          `${sql} ORDER BY 1 LIMIT 3`,
        );
        return rows.length === 2 && rows;
      }, 40_000);
      expect(watermark).toMatchObject({ key: '', value: expect.stringMatching(/^\d{13}$/) });
      const times = { since: row.expires_at - claim.ttlMs, until: row.expires_at };
      const holder = { owner: claim.owner, name: 'job', mode: 'exclusive', permits: 1, ...times };
      expect([row.key, JSON.parse(row.value)]).toEqual(['held', { holders: [holder], waiters: [], token }]);
    },
  );
}

scenario('a server without autocommit and with unusual session defaults still shares locks', async (test) => {
  const settings = { autocommit: 0, sql_mode: 'ANSI,NO_BACKSLASH_ESCAPES', default_time_zone: '+09:00' };
  const server = test.use(await startMariaDb({ settings }));
  await server.query('SET GLOBAL sql_select_limit = 1, GLOBAL sql_safe_updates = 1');
  await expectToShareLocks(test, new MySqlLockStore(server.url), new MySqlLockStore(server.url));
});

for (const [name, startServer] of Object.entries({ MySQL: startMySql, MariaDB: startMariaDb })) {
  scenario(
    `a read_only ${name} grants nothing to a privileged user, and the new primary is used at once`,
    async (test) => {
      const formerPrimary = test.use(await startServer());
      const proxy = test.use(await startProxy(formerPrimary));
      const locks = await test.app({
        store: new MySqlLockStore(formerPrimary.url.replace(`:${formerPrimary.port}`, `:${proxy.port}`), {
          table: 'demoted',
        }),
      });
      await locks.withLock('before', () => {});
      await formerPrimary.query('SET GLOBAL read_only = 1');
      const getFailure = () =>
        locks.withLock(randomUUID(), () => undefined).catch((error: LockStoreError) => error.details);
      expect(await waitUntil(getFailure)).toContain('read_only');
      expect(await getFailure()).toContain('read_only');

      proxy.switchTo(servers[name as keyof typeof servers], { keepsConnections: true });
      expect(
        await Promise.all([1, 2, 3].map((index) => locks.withLock(`after:${index}`, () => 'ran', { wait: 0 }))),
      ).toEqual(['ran', 'ran', 'ran']);
    },
  );
}

it.each(['ssl-mode=REQUIRED', 'sslaccept=strict', 'sslmode=verify-full', 'useSSL=true', 'ssl=true'])(
  'a URL with %s, which would give no TLS, is refused',
  (parameter) =>
    expect(() => new MySqlLockStore(`mysql://host/db?${parameter}`)).toThrow(`"${parameter.split('=')[0]}"`),
);

it.each(['ssl={}', 'ssl-mode=DISABLED'])('a URL with %s is accepted', (parameter) =>
  expect(new MySqlLockStore(`mysql://host/db?${parameter}`)).toBeInstanceOf(MySqlLockStore),
);

defineOutageScenarios(
  () => servers.MySQL,
  (url) => new MySqlLockStore(url),
);

scenario('a lock and its token outlast a crash of the server', async (test) => {
  const server = test.use(await startMariaDb());
  const [locks, other] = await Promise.all([1, 2].map(() => test.app({ store: new MySqlLockStore(server.url) })));
  const lock = await locks.acquire('key');
  await server.kill();
  await expect(other.tryAcquire('key')).rejects.toThrow(LockStoreError);
  await server.restart();
  await waitUntilStoreUp(other);
  expect(await isHeld(other, 'key')).toBe(true);
  await lock.release();
  expect(await other.withLock('key', ({ fencingToken }) => fencingToken)).toBeGreaterThan(lock.fencingToken);
});

for (const name of NAMES) {
  const POOLS: Record<string, PoolOptions> = {
    'one connection': { connectionLimit: 1, waitForConnections: false },
    'rows of other shapes': { nestTables: true, typeCast: () => 'cast', bigNumberStrings: true },
    'other placeholders and flags': { namedPlaceholders: true, flags: ['-FOUND_ROWS'], multipleStatements: true },
    latin1: { charset: 'latin1_swedish_ci' },
  };
  for (const [title, options] of Object.entries(POOLS)) {
    scenario(`on ${name} a pool with ${title} shares locks with a URL, and is left open`, async (test) => {
      const { url } = servers[name];
      const pool = mysql.createPool({ uri: url, ...options });
      test.use({ close: () => pool.promise().end() });
      await expectToShareLocks(test, new MySqlLockStore(pool), new MySqlLockStore(url));
      await openDirectClient(test, new MySqlLockStore(pool)).dispose();
      await pool.promise().query('DO 0');
    });
  }

  scenario(`on ${name} a pool whose connections are switched to another database still shares locks`, async (test) => {
    const { url } = servers[name];
    await servers[name].query('CREATE DATABASE tenant');
    const pool = mysql.createPool({ uri: url });
    test.use({ close: () => pool.promise().end() });
    pool.on('connection', (connection) => connection.query('USE tenant'));
    await expectToShareLocks(test, new MySqlLockStore(pool), new MySqlLockStore(url));
  });

  scenario(`on ${name} the store borrows no connection of a pool, and commits none of its work`, async (test) => {
    const pool = createPool({ uri: servers[name].url, connectionLimit: 1 });
    test.use({ close: () => pool.end() });
    await pool.query('CREATE TABLE unfinished (id int)');
    const locks = await test.app({ store: new MySqlLockStore(pool) });
    const connection = await pool.getConnection();
    await connection.beginTransaction();
    await connection.query('INSERT INTO unfinished VALUES (1)');
    expect(await locks.withLock('full pool', () => 'granted')).toBe('granted');
    connection.release();
    await locks.withLock('open transaction', () => {});
    expect(await servers[name].query('SELECT * FROM unfinished')).toEqual([]);
  });

  scenario(`on ${name} many apps create the table at once, and again when it is dropped`, async (test) => {
    const server = servers[name];
    await server.query('CREATE DATABASE `Other-db`');
    const directClients = [1, 2, 3, 4].map(() =>
      openDirectClient(test, new MySqlLockStore(server.url, { table: 'Other-db.order' })),
    );
    const grants = await Promise.all(
      directClients.map((directClient) => directClient.tryAcquire(directClient.createClaim('key'))),
    );
    expect(grants.filter(Boolean)).toHaveLength(1);
    await server.query('DROP TABLE `Other-db`.`order`');
    await directClients[0].expectGrant(directClients[0].createClaim('key'));
  });
}

scenario('a user who may not create the table is told of the migration, and then needs no more', async (test) => {
  const server = servers.MySQL;
  await server.query(`CREATE USER shop IDENTIFIED BY 'p@ss/word'`);
  await server.query('GRANT SELECT, INSERT, UPDATE, DELETE ON test.* TO shop');
  const url = `${server.url.replace('root', 'shop:p%40ss%2Fword')}?allowPublicKeyRetrieval=true`;
  const directClient = openDirectClient(test, new MySqlLockStore(url, { table: 'migrated' }));
  const refusal = { name: LockUsageError.name, message: expect.stringMatching(/may not create it.*lockTableSql/) };
  await expect(directClient.acquire(directClient.createClaim('key'))).rejects.toMatchObject(refusal);
  for (let count = 0; count < 2; count++) await server.query(lockTableSql({ table: 'migrated' }));
  await directClient.expectGrant(directClient.createClaim('key'));
});

scenario('a missing table or database is named', async (test) => {
  const { url } = servers.MariaDB;
  const withoutCreateTable = openDirectClient(test, new MySqlLockStore(url, { table: 'absent', createTable: false }));
  await expect(withoutCreateTable.getOwners('key')).rejects.toThrow(/"createTable" is false/);
  const withoutDatabase = openDirectClient(test, new MySqlLockStore(url.replace(/test$/, '')));
  await expect(withoutDatabase.getOwners('key')).rejects.toThrow(/needs a database/);
});

scenario('a URL may have spaces, a line end or capitals, and options may name a host', async (test) => {
  const { url, host, port } = servers.MariaDB;
  const untidy = new MySqlLockStore(` ${url.replace('mysql', 'MYSQL')}\n`);
  await expectToShareLocks(test, untidy, new MySqlLockStore({ host, port, user: 'root', database: 'test' }));
});

it.each([
  [undefined],
  [''],
  [{}],
  [{ user: 'shop', password: 'secret' }],
  ['postgres://shop:secret@127.0.0.1/shop'],
  ['mysql://shop:secret/1@127.0.0.1/shop'],
  ['mysql://shop:12/secret@127.0.0.1/shop'],
  ['mysql://shop:secret%@127.0.0.1/shop'],
  ['mysql://127.0.0.1/shop', { table: 'a`b' }],
  ['mysql://127.0.0.1/shop', { tables: 'locks' }],
  ['mysql://127.0.0.1/shop', null],
] as unknown[][])('%j %j is a usage error that shows no password', (...args) => {
  const create = () => new MySqlLockStore(...(args as [string]));
  expect(create).toThrow(LockUsageError);
  expect(create).not.toThrow(/secret/);
});

it('a logged store shows no password', () => {
  expect(inspect(new MySqlLockStore('mysql://shop:secret@127.0.0.1/shop'), { depth: 9 })).not.toContain('secret');
});
