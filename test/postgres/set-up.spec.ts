import { inspect } from 'node:util';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { lockSchemaSql, PostgresLockStore } from 'nestjs-locked/postgres';
import { LockUsageError } from 'nestjs-locked';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { cleanUp, connect, waitUntilListening, createUserPool } from './clients.js';

Logger.overrideLogger(false);

let server: PostgresServer;
beforeAll(async () => (server = await startPostgres()));
afterEach(cleanUp);
afterAll(() => server.stop());

const as = (user: string, database = 'postgres') => ({ host: server.host, port: server.port, user, database });

describe('the arguments of PostgresLockStore', () => {
  it.each<[string, unknown]>([
    ['undefined', undefined],
    ['null', null],
    ['an empty string', ''],
    ['an empty config', {}],
    ['a config whose URL is unset', { connectionString: undefined, max: 5 }],
    ['a config whose host is unset', { host: '', database: 'shop' }],
    ['a bare address', 'localhost:5432'],
    ['the URL of another server', 'redis://localhost:6379'],
    ['a single client', new pg.Client({ host: HOST })],
  ])('refuses %s instead of falling back on the environment', (_, database) => {
    expect(() => new PostgresLockStore(database as string)).toThrow(LockUsageError);
  });

  it.each<[string, unknown]>([
    ['shema', { shema: 'locks' }],
    ['schema', { schema: '' }],
    ['schema', { schema: 'é'.repeat(32) }],
    ['createSchema', { createSchema: 'false' }],
    ['listen', { listen: '' }],
    ['schema', 'locks'],
  ])('names "%s" when given %j', (name, options) => {
    const create = () => new PostgresLockStore(server.url, options as object);
    expect(create).toThrow(LockUsageError);
    expect(create).toThrow(name);
  });

  it.each([(url: string) => ` ${url}\r\n`, (url: string) => url.replace('postgres:', 'POSTGRESQL:')])(
    'takes a URL as it comes from a file or a console (%#)',
    async (write) => {
      const { key } = await connect(write(server.url)).holdKey();
      const other = await waitUntilListening(
        connect({ connectionString: write(server.url) }, { listen: write(server.url) }),
      );
      expect(await other.probeKey(key)).toBe('busy');
    },
  );

  it('has types that check a config', () => {
    // @ts-expect-error A pool config has no such field.
    expect(() => new PostgresLockStore({ hostname: HOST })).toThrow(LockUsageError);
  });

  it('refuses a prefix that would not fit in the index, and takes the longest that does', async () => {
    const text = (bytes: number) => Array.from({ length: bytes }, () => Math.random().toString(36)[2] ?? '0').join('');
    expect(() => connect(server.url, { prefix: text(1_025) })).toThrow('"prefix"');
    const client = connect(server.url, { prefix: text(1_024) });
    const { key } = await client.holdKey(text(1_024));
    expect(await client.listKeys()).toEqual([key]);
  });

  it('shows no password in an error or when it is logged', async () => {
    const refusing = `postgres://app:hunter2@${HOST}:${await findFreePort()}/shop`;
    const unknownRole = `postgres://app:hunter2@${HOST}:${server.port}/postgres`;
    const attempts = [`postgres://app:hunter2#@${HOST}/shop`, `mysql://app:hunter2@${HOST}`, refusing, unknownRole];
    for (const url of attempts) {
      const [outcome] = await Promise.allSettled([(async () => connect(url).holdKey())()]);
      expect(outcome.status).toBe('rejected');
      expect(inspect(outcome, { depth: null })).not.toContain('hunter2');
    }
    expect(inspect(new PostgresLockStore(refusing), { depth: null, showHidden: true })).not.toContain('hunter2');
  });
});

describe('the schema', () => {
  it('is created safely when 20 pods start at once', async () => {
    const pods = Array.from({ length: 20 }, () => connect(server.url, { schema: 'at_once', listen: false }));
    const results = await Promise.all(pods.map((pod) => pod.acquire(pod.createClaim('key'))));
    expect(results.filter(({ status }) => status === 'granted')).toHaveLength(1);
  });

  it('can come from a migration, and then serves a role without DDL rights', async () => {
    await server.query('CREATE ROLE shop LOGIN');
    const sql = lockSchemaSql({ schema: 'locks', grantTo: 'shop' });
    await server.query(sql);
    await server.query('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA locks FROM PUBLIC');

    const client = connect(as('shop'), { schema: 'locks' });
    const holder = await client.holdKey('key');
    await server.query(sql);
    const waiter = client.createClaim('key');
    expect(await client.acquire(waiter)).toMatchObject({ status: 'busy' });
    expect(await client.renew(holder)).toBe(true);
    expect(await client.listKeys()).toEqual(['key']);
    expect(await client.connection.inspect('key')).toMatchObject({ waiting: 1 });
    expect(await client.release(holder)).toBe(true);
    await waitUntil(() => client.wokenOwners.includes(waiter.owner));
  });

  it('is filled by a role that may create tables in it, but no schema', async () => {
    await server.query('CREATE ROLE tenant LOGIN; CREATE SCHEMA tenant AUTHORIZATION tenant');
    expect(await connect(as('tenant'), { schema: 'tenant' }).holdKey()).toHaveProperty('token');
  });

  it.each([
    ['the role may not create it', 'guest', true, 'permission denied'],
    ['the store may not create it', 'postgres', false, '"createSchema" is false'],
  ])('is asked for when %s, and found once it is there', async (_, role, createSchema, reason) => {
    if (role === 'guest') await server.query('CREATE ROLE guest LOGIN');
    const schema = `late_${role}`;
    const client = connect(as(role), { schema, createSchema });
    const error = await client.holdKey().catch((error) => error);
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toMatch(new RegExp(`${reason}.*lockSchemaSql`));

    await server.query(lockSchemaSql({ schema, grantTo: role }));
    expect(await client.holdKey()).toHaveProperty('token');
  });

  it.each([
    ['table', 'INSERT ON TABLE %.lock_claims', 'table lock_claims'],
    ['sequence', 'UPDATE ON SEQUENCE %.lock_tokens', 'sequence lock_tokens'],
    ['schema', 'USAGE ON SCHEMA %', 'schema without_schema'],
  ])('names a right on the %s that the role lacks, and how to grant it', async (kind, right, object) => {
    const name = `without_${kind}`;
    const sql = lockSchemaSql({ schema: name, grantTo: name });
    await server.query(`CREATE ROLE ${name} LOGIN; ${sql}; REVOKE ${right.replace('%', name)} FROM ${name}`);
    const client = connect(as(name), { schema: name });
    const error = await client.holdKey().catch((error) => error);
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toMatch(new RegExp(`permission denied for ${object}.*grantTo`));
    await server.query(sql);
    expect(await client.holdKey()).toHaveProperty('token');
  });

  it('may have any name, and so may the role', async () => {
    const name = `My "odd" \\ 'name'; $$ --é`;
    await server.query(`CREATE ROLE ${pg.escapeIdentifier(name)} LOGIN`);
    await server.query(lockSchemaSql({ schema: name, grantTo: name }));
    const client = connect(as(name), { schema: name });
    await client.holdKey('key');
    expect(await client.listKeys()).toEqual(['key']);
    expect(await server.query('SELECT FROM pg_namespace WHERE nspname = $1', [name])).toHaveLength(1);
  });

  it('is the same whatever the search_path of a connection', async () => {
    await server.query(lockSchemaSql({ schema: 'decoy' }));
    const [first, second] = ['decoy', 'nowhere'].map((path) =>
      connect(createUserPool({ ...as('postgres'), options: `-c search_path=${path}` })),
    );
    const { key } = await first.holdKey();
    expect(await second.acquire(second.createClaim(key))).toMatchObject({ status: 'busy' });
    expect(await server.query('SELECT FROM decoy.lock_claims')).toEqual([]);
  });

  it('stores the format that is documented', async () => {
    const client = connect(server.url, { schema: 'format', prefix: 'lock:', listen: false });
    const holder = await client.holdKey('é', { name: 'Ö.pay' });
    const waiter = client.createClaim('é', { mode: 'shared' });
    await client.acquire(waiter);
    const common = {
      key: Buffer.from('lock:é'),
      permits: '1',
      expires_at: expect.anything(),
      channel: null,
      tokens: null,
    };
    expect(await server.query('SELECT * FROM format.lock_claims ORDER BY owner')).toEqual([
      {
        ...common,
        owner: holder.owner,
        shared: false,
        place: null,
        lease: { minutes: 1 },
        name: Buffer.from('Ö.pay'),
        granted_at: expect.anything(),
      },
      { ...common, owner: waiter.owner, shared: true, place: '1', lease: { seconds: 1 }, name: null, granted_at: null },
    ]);
  });
});

describe('keys', () => {
  const keys = ['a', 'A', 'a ', 'a\0', 'a\0b', 'a%', 'a_', 'ab', "a'", 'a"', 'a\\', 'a$$', 'é', 'e\u0301', '鍵', '🔒'];

  it.each(['LATIN1', 'SQL_ASCII', 'EUC_JP'])('stay text, and apart, in a database encoded as %s', async (encoding) => {
    await server.query(`CREATE DATABASE "${encoding}" ENCODING '${encoding}' TEMPLATE template0`);
    const config = {
      ...as('postgres', encoding),
      options: '-c standard_conforming_strings=off -c bytea_output=escape',
    };
    const client = connect(config, { prefix: '鍵%' });
    await Promise.all(keys.map((key) => client.holdKey(key)));
    expect((await client.listKeys()).sort()).toEqual([...keys].sort());
    expect(await client.listKeys('a%')).toEqual(['a%']);
    expect(await client.listKeys('a\0')).toEqual(['a\0', 'a\0b']);
    const name = keys.join('').repeat(5);
    await client.holdKey('named', { name });
    expect((await client.connection.inspect('named')).holders).toMatchObject([{ name }]);
    expect(await client.connection.forceRelease('a', "🔒\0'$$")).toBe(false);
  });

  it('are listed in pages, also past a key with more claims than a page has rows', async () => {
    const client = connect(server.url, { schema: 'pages' });
    const many = Array.from({ length: 700 }, (_, index) => `b${1_000 + index}`);
    await Promise.all([
      ...Array.from({ length: 510 }, () => client.holdKey('a', { mode: 'shared' })),
      ...many.map((key) => client.holdKey(key)),
    ]);
    expect(await client.listKeys()).toEqual(['a', ...many]);
  });
});
