import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type NewRecord, RecordLockStore, type RecordTable } from 'nestjs-locked/store';
import pg from 'pg';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { createGate } from '../support/apps.js';
import { type Scenario, scenario } from '../support/scenario.js';
import { describeStore } from './contract.js';
import { CREATE_TABLE, createStore, createTable } from './kit-example.js';

let server: PostgresServer;
let pool: pg.Pool;
let schemaCount = 0;

beforeAll(async () => {
  server = await startPostgres();
  pool = new pg.Pool({ connectionString: server.url });
  await pool.query(CREATE_TABLE);
});
afterAll(() => pool.end().finally(() => server.stop()));

describeStore("the manual's store", { createStore: () => createStore(pool) });

it('the manual shows the very code that passes the contract', () => {
  const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');
  expect(read('../../docs/custom-stores.md')).toContain(`\`\`\`ts\n${read('./kit-example.ts')}\`\`\``);
});

/** Intercepts a client's writes of lock records, and decides when to send them. */
type WriteInterceptor = (send: () => Promise<number>, records: readonly NewRecord[]) => Promise<number>;

/** A table of one test's own, whose clock the test can step. */
async function createDatabase(test: Scenario) {
  const schema = `database${schemaCount++}`;
  const own = new pg.Pool({ connectionString: server.url, options: `-c search_path=${schema}` });
  test.use({ close: () => own.end() });
  await own.query(`CREATE SCHEMA ${schema}; ${CREATE_TABLE}`);
  const table = createTable(own);
  let offset = 0;

  function connect(storeTimeout = 20_000) {
    const link = { intercept: ((send) => send()) as WriteInterceptor, reads: 0, writes: 0 };
    const write = (send: () => Promise<number>, records: readonly NewRecord[]) =>
      records[0].key === '' ? send() : (link.writes++, link.intercept(send, records));
    const linked: RecordTable = {
      ...table,
      async read(keys) {
        if (keys.length > 1) link.reads++;
        const { now, records } = await table.read(keys);
        return { now: now + offset, records };
      },
      insert: (records) => write(() => table.insert(records), records),
      update: (records) => write(() => table.update(records), records),
    };
    const directClient = new DirectClient(new RecordLockStore(() => linked), '', storeTimeout);
    test.use({ close: () => directClient.dispose() });
    return Object.assign(directClient, { link });
  }

  const keys = () => table.keys('\0', 1_000);
  const stepClock = (ms: number) => void (offset += ms);
  return {
    connect,
    keys,
    stepClock,
    /** Advances the server's clock by 5 s and runs a sweep from a new connection, `sweepCount` times. */
    async sweep(sweepCount: number) {
      for (let count = 0; count < sweepCount; count++) {
        stepClock(5_000);
        const [directClient, before] = [connect(), (await table.read([''])).records[0]?.version];
        await acquireAndRelease(directClient, 'sweeper');
        await waitUntil(async () => (await table.read([''])).records[0]?.version !== before);
        await directClient.dispose();
      }
    },
  };
}

async function acquireAndRelease(directClient: DirectClient, key: string) {
  const claim = directClient.createClaim(key);
  const { token } = await directClient.expectGrant(claim);
  await directClient.release(claim);
  return token;
}

describe('the kit', () => {
  scenario('deletes the records of used keys and crashed holders, and keeps those that are held', async (test) => {
    const database = await createDatabase(test);
    const [directClient, crashed] = [database.connect(), database.connect()];
    await Promise.all(Array.from({ length: 50 }, (_, index) => acquireAndRelease(directClient, `used:${index}`)));
    await directClient.expectGrant(directClient.createClaim('held'));
    await crashed.expectGrant(crashed.createClaim('crashed', { ttlMs: 100 }));
    await crashed.crash();
    await database.sweep(2);
    await waitUntil(async () => (await database.keys()).filter((key) => key !== 'sweeper').join() === 'held');
  });

  scenario('lets an app whose writes are slow share a record that another writes continuously', async (test) => {
    const database = await createDatabase(test);
    const [lowLatency, highLatency] = [database.connect(), database.connect()];
    highLatency.link.intercept = (send) => sleep(150).then(send);
    let isDone = false;
    const busy = (async () => {
      while (!isDone) await lowLatency.release(await lowLatency.holdKey('key', { mode: 'shared' }));
    })();
    try {
      const reader = await highLatency.holdKey('key', { mode: 'shared' });
      expect([await highLatency.renew(reader), await highLatency.release(reader)]).toEqual([true, true]);
    } finally {
      isDone = true;
      await busy;
    }
  });

  scenario('gives a higher token after the record is gone and the clock has stepped back', async (test) => {
    const database = await createDatabase(test);
    const first = await acquireAndRelease(database.connect(), 'key');
    await database.sweep(2);
    await waitUntil(async () => !(await database.keys()).includes('key'));
    database.stepClock(-3_600_000);
    const second = await acquireAndRelease(database.connect(), 'key');
    expect(second).toBeGreaterThan(first);
    expect(await acquireAndRelease(database.connect(), 'key')).toBeGreaterThan(second);
  });

  scenario('gives no old token for an insert that arrives after the key was used and swept', async (test) => {
    const database = await createDatabase(test);
    const [slow, delay] = [database.connect(), createGate()];
    slow.link.intercept = (send) => delay.opened.then(send);
    const grant = slow.expectGrant(slow.createClaim('key'));
    await waitUntil(() => slow.link.writes > 0);
    await sleep(2_500);
    const between = await acquireAndRelease(database.connect(), 'key');
    await database.sweep(2);
    await waitUntil(async () => !(await database.keys()).includes('key'));
    delay.open();
    expect((await grant).token).toBeGreaterThan(between);
  });

  for (const isUsedKey of [false, true]) {
    scenario(`leaves ${isUsedKey ? 'a used' : 'a new'} key free when writes that failed arrive late`, async (test) => {
      const database = await createDatabase(test);
      const [directClient, other] = [database.connect(), database.connect()];
      if (isUsedKey) await acquireAndRelease(directClient, 'key');
      const delayedWrites: (() => Promise<number>)[] = [];
      directClient.link.intercept = (send) => (delayedWrites.push(send), Promise.reject(new Error('Connection reset')));
      const claim = directClient.createClaim('key');
      await expect(directClient.acquire(claim)).rejects.toThrow('Connection reset');
      directClient.link.intercept = (send) => send();
      await directClient.release(claim);
      await acquireAndRelease(other, 'key');
      await database.sweep(3);

      expect(delayedWrites).not.toHaveLength(0);
      for (const send of delayedWrites) expect(await send()).toBe(0);
      expect(await other.getOwners('key')).toEqual([]);
    });
  }

  scenario('confirms a release whose reply was lost, though the next holder has come since', async (test) => {
    const database = await createDatabase(test);
    const [directClient, next] = [database.connect(), database.connect()];
    const [claim, nextClaim] = [directClient.createClaim('key'), next.createClaim('key')];
    await directClient.expectGrant(claim);
    directClient.link.intercept = async (send) => {
      directClient.link.intercept = (again) => again();
      await send();
      await next.expectGrant(nextClaim);
      throw new Error('The reply was lost');
    };
    expect(await directClient.release(claim)).toBe(true);
    expect(await next.getOwners('key')).toEqual([nextClaim.owner]);
  });

  scenario('tells which of a batch of releases had lost its lease', async (test) => {
    const database = await createDatabase(test);
    const [directClient, operator] = [database.connect(), database.connect()];
    const claims = ['a', 'b', 'c'].map((key) => directClient.createClaim(key));
    await Promise.all(claims.map((claim) => directClient.expectGrant(claim)));
    await operator.connection.forceRelease('b', claims[1].owner);
    await operator.expectGrant(operator.createClaim('b'));
    expect(await Promise.all(claims.map((claim) => directClient.release(claim)))).toEqual([true, false, true]);
  });

  scenario('skips a dead waiter in about a second, though the clock has stepped back', async (test) => {
    const database = await createDatabase(test);
    const [holder, dead, live] = [database.connect(), database.connect(), database.connect()];
    const held = holder.createClaim('key');
    await holder.expectGrant(held);
    await dead.acquire(dead.createClaim('key', { joinsQueue: true }));
    await holder.release(held);
    database.stepClock(-60_000);
    const claim = live.createClaim('key');
    expect(await live.tryAcquire(claim)).toBe(false);
    database.stepClock(1_001);
    expect(await live.tryAcquire(claim)).toBe(true);
  });

  scenario('ends no lease by a time from before the clock stepped back', async (test) => {
    const database = await createDatabase(test);
    const [directClient, holder] = [database.connect(), database.connect()];
    await acquireAndRelease(directClient, 'key');
    database.stepClock(-60_000);
    await holder.expectGrant(holder.createClaim('key', { ttlMs: 30_000 }));
    const claim = directClient.createClaim('key', { joinsQueue: true });
    for (let count = 0; count < 3; count++) expect(await directClient.tryAcquire(claim)).toBe(false);
  });

  scenario('sends many keys in a request, and reads no record that it can predict', async (test) => {
    const directClient = (await createDatabase(test)).connect();
    await Promise.all(
      Array.from({ length: 90 }, (_, index) => directClient.expectGrant(directClient.createClaim(`key:${index}`))),
    );
    expect([directClient.link.reads, directClient.link.writes]).toEqual([1, 1]);
    // A prediction needs a recent snapshot, which may expire on a loaded machine.
    await waitUntil(async () => {
      await directClient.getOwners('other');
      Object.assign(directClient.link, { reads: 0, writes: 0 });
      await acquireAndRelease(directClient, 'again');
      return directClient.link.reads === 0 && directClient.link.writes === 2;
    });
  });

  scenario('lets a waiter poll without writing, and less often while the queue is stalled', async (test) => {
    const database = await createDatabase(test);
    const [holder, waiter] = [database.connect(), database.connect()];
    const claim = waiter.createClaim('key', { joinsQueue: true });
    await holder.expectGrant(holder.createClaim('key'));
    expect(await waiter.acquire(claim)).toEqual({ status: 'busy', retryAfterMs: 4 });
    const start = performance.now();
    for (let count = 0; count < 20; count++) await waiter.acquire(claim);
    expect(waiter.link.writes).toBeLessThanOrEqual(1 + (performance.now() - start) / 500);
    database.stepClock(2_000);
    expect(await waiter.acquire(claim)).toEqual({ status: 'busy', retryAfterMs: 250 });
  });

  scenario('lets a waiter poll often when its queue moves, however long it has waited', async (test) => {
    const database = await createDatabase(test);
    const directClient = database.connect();
    const [held, ...queue] = [1, 2, 3, 4].map(() => directClient.createClaim('key', { joinsQueue: true }));
    await Promise.all([held, ...queue].map((claim) => directClient.acquire(claim)));
    database.stepClock(500);
    const mover = database.connect();
    const results = [
      mover.release(held),
      mover.expectGrant(queue[0]),
      mover.release(queue[0]),
      mover.acquire(queue[2]),
    ];
    expect((await Promise.all(results))[3]).toEqual({ status: 'busy', retryAfterMs: 8 });
  });

  scenario('preserves exclusion and token order while writes fail, lose their replies and come late', async (test) => {
    const database = await createDatabase(test);
    const holders = new Set<string>();
    const tokens: Record<string, number[]> = { a: [], b: [], c: [] };
    const late: Promise<unknown>[] = [];
    const retryRequest = <T>(request: () => Promise<T>) => waitUntil(async () => [await request()] as const);
    const injectFaults: WriteInterceptor = async (send) => {
      const sample = Math.random();
      if (sample > 0.3) return send();
      if (sample > 0.2) await send();
      else if (sample > 0.1) late.push(sleep(Math.random() * 50).then(send));
      throw new Error('Connection reset');
    };
    const work = async (directClient: DirectClient, key: string) => {
      for (let round = 0; round < 10; round++) {
        const claim = directClient.createClaim(key, { joinsQueue: true });
        const { token } = await waitUntil(() => directClient.expectGrant(claim));
        expect(holders.has(key)).toBe(false);
        holders.add(key);
        tokens[key].push(token);
        await sleep(1);
        holders.delete(key);
        await retryRequest(() => directClient.release(claim));
      }
    };
    const directClients = [database.connect(), database.connect(), database.connect()];
    for (const directClient of directClients) directClient.link.intercept = injectFaults;
    await Promise.all(
      directClients.flatMap((directClient) => Object.keys(tokens).map((key) => work(directClient, key))),
    );
    await Promise.all(late);
    for (const [key, issuedTokens] of Object.entries(tokens)) {
      expect(issuedTokens).toEqual([...new Set(issuedTokens)].sort((a, b) => a - b));
      expect(await directClients[0].getOwners(key)).toEqual([]);
    }
  });
});
