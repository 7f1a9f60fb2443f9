import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import pg from 'pg';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { cleanUp, connect, waitUntilListening, openSession, createUserPool } from './clients.js';

let server: PostgresServer;
beforeAll(async () => {
  const settings = { default_transaction_isolation: 'serializable', deadlock_timeout: '20ms' };
  server = await startPostgres({ settings });
});
afterEach(cleanUp);
afterAll(() => server.stop());

const ROW_OF_KEY = 'SELECT FROM nestjs_locked.lock_claims WHERE key = $1';
const waitForBlockedSession = () =>
  waitUntil(async () => (await server.query('SELECT FROM pg_locks WHERE NOT granted'))[0]);

/** Takes the locks of all keys, as a slow batch would, until the returned function is called. */
async function blockBatches() {
  const blocker = await openSession(server);
  await blocker.query(`BEGIN; SELECT pg_advisory_xact_lock('nestjs_locked.lock_claims'::regclass::oid::int, stripe)
    FROM generate_series(0, 1023) stripe`);
  return () => blocker.query('COMMIT');
}

describe('a batch', () => {
  it('takes all operations of a tick in one statement, and applies those of a key in order', async () => {
    const client = connect(server.url, { listen: false });
    const [first, other] = await Promise.all([client.holdKey(), client.holdKey()]);
    const [second, third] = [client.createClaim(first.key), client.createClaim(first.key)];
    const query = jest.spyOn(pg.Client.prototype, 'query');

    const fresh = Array.from({ length: 200 }, () => client.holdKey());
    const outcomes = await Promise.all([
      client.acquire(second),
      client.release(first),
      client.acquire(third),
      client.acquire(second),
      client.renew(first),
      client.renew(other),
      client.connection.inspect(first.key),
    ]);
    expect(outcomes).toMatchObject([
      { status: 'busy' },
      true,
      { status: 'busy' },
      { status: 'granted' },
      false,
      true,
      { holders: [{ owner: second.owner }], waiting: 1 },
    ]);
    expect(new Set((await Promise.all(fresh)).map(({ token }) => token)).size).toBe(200);
    expect(query).toHaveBeenCalledTimes(1);
    query.mockRestore();
  });

  it('keeps the order of a key across batches', async () => {
    const client = connect(createUserPool({ connectionString: server.url }));
    const key = randomUUID();
    const claims = Array.from({ length: 600 }, () => client.createClaim(key));
    const results = await Promise.all(
      claims.map((claim) => Promise.all([client.acquire(claim), client.release(claim)])),
    );
    const tokens = results.map(([result, released]) => (released && result.status === 'granted' ? result.token : 0));
    expect(tokens.filter((token, index) => token <= (tokens[index - 1] ?? 0))).toEqual([]);
  });

  it('neither deadlocks nor grants twice beside batches with the same keys in other orders', async () => {
    const keys = Array.from({ length: 40 }, () => randomUUID());
    const held = new Set<string>();
    const lastToken = new Map<string, number>();
    const pod = async () => {
      const client = connect(server.url);
      for (let round = 0; round < 20; round++) {
        const some = keys.filter(() => Math.random() < 0.5).sort(() => Math.random() - 0.5);
        const claims = some.map((key) => client.createClaim(key, { joinsQueue: false }));
        const results = await Promise.all(claims.map(client.acquire));
        const won = claims.filter(({ key }, index) => {
          const result = results[index];
          if (result.status !== 'granted') return false;
          expect(held.has(key)).toBe(false);
          expect(result.token).toBeGreaterThan(lastToken.get(key) ?? 0);
          lastToken.set(key, result.token);
          return held.add(key);
        });
        expect(await Promise.all(won.map(client.renew))).not.toContain(false);
        for (const { key } of won) held.delete(key);
        await Promise.all(claims.map(client.release));
      }
    };
    await Promise.all(Array.from({ length: 5 }, pod));
    expect(lastToken.size).toBe(keys.length);
  });

  it('reads the clock, and the table, after it has waited for its keys', async () => {
    const [first, second] = await Promise.all([1, 2].map(() => waitUntilListening(connect(server.url))));
    const { key } = await first.holdKey(undefined, { ttlMs: 200 });
    const unblock = await blockBatches();
    const results = Promise.all([first, second].map((client) => client.acquire(client.createClaim(key))));
    await waitUntil(async () => (await server.query('SELECT FROM pg_locks WHERE NOT granted')).length === 2);
    await waitUntil(async () => !(await server.query(`${ROW_OF_KEY} AND expires_at > now()`, [key]))[0]);
    await unblock();
    expect((await results).map(({ status }) => status).sort()).toEqual(['busy', 'granted']);
  });

  it('grants for minHold where that is longer, with the tokens that were asked for', async () => {
    const client = connect(server.url);
    const holder = await client.holdKey(undefined, { minHoldMs: 600_000, tokenCount: 3 });
    expect(holder).toMatchObject({ tokenCount: 3 });
    expect((await client.connection.inspect(holder.key)).holders[0].expiresIn).toBeGreaterThan(holder.ttlMs);
  });

  it("works when the process's clock is an hour behind the server's", async () => {
    const origin = jest.spyOn(performance, 'timeOrigin', 'get').mockReturnValue(performance.timeOrigin - 3_600_000);
    const client = connect(server.url);
    origin.mockRestore();
    const { key, owner } = await client.holdKey();
    expect(await client.connection.inspect(key)).toMatchObject({ holders: [{ owner }] });
  });

  it('is ended on the server too when it has waited for storeTimeout', async () => {
    await connect(server.url, { listen: false }).holdKey();
    await blockBatches();
    await expect(connect(server.url, { storeTimeout: 300 }).holdKey()).rejects.toThrow();
    await waitUntil(async () => (await server.query('SELECT FROM pg_locks WHERE NOT granted')).length === 0);
  });
});

describe("the user's pool", () => {
  it('may have its own type parsers and time-outs, and keeps its settings', async () => {
    const pool = createUserPool({
      connectionString: server.url,
      max: 1,
      options: '-c lock_timeout=5 -c synchronous_commit=off',
      statement_timeout: 600,
      types: { getTypeParser: () => () => 'mangled' },
    });
    const text = "SELECT pg_backend_pid(), name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'";
    const settings = async () => (await pool.query({ text, types: pg.types })).rows;
    await connect(server.url).holdKey();
    const before = await settings();
    const client = connect(pool, { prefix: 'parsers:' });
    await client.holdKey('a');

    const unblock = await blockBatches();
    const slow = client.holdKey('b');
    await waitForBlockedSession();
    await sleep(650);
    await unblock();
    expect(Number.isSafeInteger((await slow).token)).toBe(true);
    expect(await client.listKeys()).toEqual(['a', 'b']);

    await client.dispose();
    expect(await settings()).toEqual(before);
    expect(pool.listenerCount('error')).toBe(0);
  });

  it('lends no connection to the store, so a full pool does not prevent a grant', async () => {
    const pool = createUserPool({ connectionString: server.url, max: 1 });
    const taken = await pool.connect();
    const client = await waitUntilListening(connect(pool));
    await client.holdKey().finally(() => taken.release());
    expect(pool).toMatchObject({ totalCount: 1, idleCount: 1 });
  });

  it('never has its open transaction committed by the store', async () => {
    const pool = createUserPool({ connectionString: server.url, max: 1 });
    await pool.query('BEGIN; CREATE TABLE unfinished ()');
    const { key, owner } = await connect(pool, { listen: false }).holdKey();
    expect(await connect(server.url).connection.inspect(key)).toMatchObject({ holders: [{ owner }] });
    expect(await server.query("SELECT FROM pg_class WHERE relname = 'unfinished'")).toEqual([]);
  });
});

describe('tokens', () => {
  const clock = async () =>
    Number((await server.query('SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint AS now'))[0].now);

  it('stay within about a millisecond of the clock, however many are asked for', async () => {
    const client = connect(server.url);
    const before = await clock();
    const grants = await Promise.all(
      Array.from({ length: 1_500 }, () => client.holdKey(undefined, { tokenCount: 1_000 })),
    );
    const after = await clock();
    let next = before;
    for (const { token, tokenCount } of grants) {
      expect(token).toBeGreaterThanOrEqual(next);
      next = token + tokenCount;
    }
    expect(next).toBeLessThan(after + 1_600);
    expect(grants[0].tokenCount).toBeGreaterThan(1);
  });

  it('rise after the schema was dropped, which a holder learns of', async () => {
    const client = connect(server.url, { schema: 'dropped' });
    const before = await client.holdKey('key', { tokenCount: 64 });
    await server.query('DROP SCHEMA dropped CASCADE');
    expect(await client.renew(before)).toBe(false);
    expect((await client.holdKey('key')).token).toBeGreaterThanOrEqual(before.token + before.tokenCount);
  });

  it('rise when the clock is behind the last one', async () => {
    const client = connect(server.url, { schema: 'behind' });
    const anHourAhead = (await client.holdKey()).token + 3_600e6;
    await server.query(`SELECT setval('behind.lock_tokens', $1)`, [anHourAhead]);
    expect((await client.holdKey()).token).toBe(anHourAhead + 1);
  });
});

describe('the table', () => {
  it('is emptied of crashed holders, dead waiters and minimum holds, by a process that is idle', async () => {
    const rows = () => server.query('SELECT owner FROM swept.lock_claims');
    const [crashed, idle] = [
      connect(server.url, { schema: 'swept', listen: false }),
      connect(server.url, { schema: 'swept' }),
    ];
    const live = await idle.holdKey('live');
    await idle.release(await idle.holdKey('finished'));
    expect(await rows()).toHaveLength(1);

    await Promise.all(Array.from({ length: 600 }, () => crashed.holdKey(undefined, { ttlMs: 100 })));
    await crashed.acquire(crashed.createClaim('live'));
    await crashed.release({ ...(await crashed.holdKey('cron')), minHoldMs: 100 });
    await crashed.dispose();
    await waitUntil(async () => (await rows()).length <= 1);
    expect(await rows()).toEqual([{ owner: live.owner }]);
  });
});
