// What waiting costs, and how a key moves on. Apps run at the default settings.
import { setTimeout as sleep } from 'node:timers/promises';
import { LockBusyError, type LockService } from 'nestjs-locked';
import { lockSchemaSql, PostgresLockStore } from 'nestjs-locked/postgres';
import pg from 'pg';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect as connectApp, startApp, waitForWaiters } from '../support/apps.js';
import { scenario, type Scenario } from '../support/scenario.js';
import { cleanUp, connect, waitUntilListening } from './clients.js';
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

/** Well below the 6 s heartbeat, which would move any queue in the end. */
const PROMPT_TIMEOUT_MS = 3_000;

const startScenarioApp = (test: Scenario) => test.app({ store: new PostgresLockStore(server.url) });

const waitForSleepingWaiters = (key: string, waiters: number) =>
  waitUntil(async () => {
    const asleep = "SELECT FROM nestjs_locked.lock_claims WHERE key = $1 AND place > 0 AND lease > '5 s'";
    return (await server.query(asleep, [`lock:${key}`])).length === waiters;
  });

/** Queues a call behind the `ahead` that sleep already, and gives the moment at which its body starts. */
async function enqueueCall(locks: LockService, key: string, ahead: number, options = {}) {
  const started = locks.withLock(key, () => performance.now(), options);
  await waitForSleepingWaiters(key, ahead + 1);
  return { started };
}

const createClient = (options = {}) => connect(server.url, { prefix: 'lock:', ...options });

/** The core starts on a direct grant only for a key that it has waited for, and then held briefly. */
async function markBrieflyHeld(locks: LockService, key: string) {
  const holding = createClient();
  const holder = await holding.holdKey(key);
  const { started } = await enqueueCall(locks, key, 0);
  await holding.release(holder);
  await started;
}

/** What a step back of the server's clock looks like from the table. */
const stepClockBack = (key: string) =>
  server.query("UPDATE nestjs_locked.lock_claims SET expires_at = expires_at + '20 s' WHERE key = $1", [`lock:${key}`]);

describe('a queue', () => {
  it.concurrent('is granted the key with the release, for a second unless that is confirmed', async () => {
    const [holding, waiting] = [createClient(), await waitUntilListening(createClient())];
    const holder = await holding.holdKey();
    const waiter = await waiting.joinQueue(holder.key, { tokenCount: 4 });
    await holding.release(holder);
    const grant = await waitUntil(() => waiting.directGrants.get(waiter.owner));
    expect(grant.token).toBeGreaterThan(holder.token);
    expect(grant.tokenCount).toBe(4);
    await waitUntil(async () => (await holding.probeKey(holder.key)) === 'granted', PROMPT_TIMEOUT_MS);
    expect(performance.now()).toBeGreaterThan(grant.confirmationDeadline!);
    expect(await waiting.renew(waiter)).toBe(false);
  });

  scenario('gets past a dead waiter in about a second', async (test) => {
    const [holding, dead, locks] = [
      createClient(),
      await waitUntilListening(createClient()),
      await startScenarioApp(test),
    ];
    const holder = await holding.holdKey();
    await dead.joinQueue(holder.key);
    const { started } = await enqueueCall(locks, holder.key, 1);
    await dead.crash();
    const releasedAt = performance.now();
    await holding.release(holder);
    expect((await started) - releasedAt).toBeLessThan(PROMPT_TIMEOUT_MS);
  });

  scenario('lets a reader past a dead writer in about a second', async (test) => {
    const [holding, dead, locks] = [
      createClient(),
      await waitUntilListening(createClient()),
      await startScenarioApp(test),
    ];
    const { key } = await holding.holdKey(undefined, { mode: 'shared' });
    await dead.joinQueue(key);
    await dead.crash();
    expect(await locks.withLock(key, () => 'ran', { mode: 'shared', wait: PROMPT_TIMEOUT_MS })).toBe('ran');
  });

  scenario('moves when a lease that was cut short by its release runs out', async (test) => {
    const [holding, locks] = [createClient(), await startScenarioApp(test)];
    const holder = await holding.holdKey();
    const { started } = await enqueueCall(locks, holder.key, 0);
    const releasedAt = performance.now();
    await holding.release({ ...holder, minHoldMs: 500 });
    expect((await started) - releasedAt).toBeGreaterThan(499);
    expect((await started) - releasedAt).toBeLessThan(PROMPT_TIMEOUT_MS);
  });

  for (const [kind, listen, stepFirst] of [
    ['that polled', false, true],
    ['that slept', undefined, true],
    ['that was granted the key', undefined, false],
  ] as const) {
    scenario(`gets past a dead waiter ${kind} when the clock has stepped back 20 s`, async (test) => {
      const [holding, dead, locks] = [createClient(), createClient({ listen }), await startScenarioApp(test)];
      if (listen !== false) await waitUntilListening(dead);
      const holder = await holding.holdKey();
      await dead.joinQueue(holder.key);
      if (stepFirst) await stepClockBack(holder.key);
      await holding.release(holder);
      if (!stepFirst) await stepClockBack(holder.key);
      await dead.crash();
      expect(await locks.withLock(holder.key, () => 'ran', { wait: PROMPT_TIMEOUT_MS })).toBe('ran');
    });
  }

  scenario('costs one statement in 6 s for each waiter', async (test) => {
    const proxy = test.use(await startServerlessProxy(server));
    // Not through `appOn`, whose ping takes a lock and so causes a sweep.
    const { locks } = await startApp({ store: new PostgresLockStore(proxy.url) });
    const holding = createClient();
    const holder = await holding.holdKey();
    const started = locks.withLock(holder.key, () => {}, { wait: Infinity });
    await waitForSleepingWaiters(holder.key, 1);
    const before = proxy.statements.length;
    await sleep(6_500);
    await waitUntil(() => proxy.statements.length > before);
    const whileAsleep = proxy.statements.slice(before);
    await holding.release(holder);
    await started;
    expect(whileAsleep).toEqual([expect.stringContaining('"acquire"')]);
  });

  scenario('passes a hot key to another app without a request from it, except to confirm', async (test) => {
    const proxy = test.use(await startServerlessProxy(server));
    const [holding, locks] = [createClient(), await test.app({ store: new PostgresLockStore(proxy.url) })];
    await markBrieflyHeld(locks, 'hot');
    const holder = await holding.holdKey('hot');
    const { started } = await enqueueCall(locks, 'hot', 0);
    const before = proxy.statements.length;
    await holding.release(holder);
    await started;
    expect(
      proxy.statements
        .slice(before)
        .join()
        .match(/(?<="kind":")\w+/g),
    ).toEqual(['renew', 'release']);
  });
});

describe('alone on the machine', () => {
  it('a body that blocks the event loop right after a direct grant keeps its lock', async () => {
    const [holding, locks] = [createClient(), await connectApp({ store: new PostgresLockStore(server.url) })];
    await markBrieflyHeld(locks, 'blocking');
    const holder = await holding.holdKey('blocking');
    const outcome = locks.withLock(holder.key, () => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3_000);
      return holding.probeKey(holder.key);
    });
    await waitForSleepingWaiters(holder.key, 1);
    await holding.release(holder);
    expect(await outcome).toBe('busy');
  });

  it('a heartbeat and a hand-off read as few rows with 5,000 waiters as with 100', async () => {
    const rowsRead = async (waiters: number) => {
      const schema = `waiters_${waiters}`;
      // A backend flushes only its own statistics.
      const storeClients: pg.Client[] = [];
      class Client extends pg.Client {
        constructor(config?: pg.ClientConfig) {
          super(config);
          storeClients.push(this);
        }
      }
      const client = connect({ connectionString: server.url, Client }, { schema, listen: false });
      const holder = await client.holdKey('key');
      await server.query(`INSERT INTO ${schema}.lock_claims (key, owner, shared, permits, place, expires_at, lease, tokens)
        SELECT 'key', 'other/' || n, false, 1, n, now() + '1 h', '1 h', 1 FROM generate_series(1, ${waiters}) n`);
      const last = await client.joinQueue('key');
      const count = async () => {
        await storeClients.at(-1)!.query('SELECT pg_stat_force_next_flush()');
        const sum = 'SELECT sum(idx_tup_read)::int FROM pg_stat_user_indexes WHERE schemaname = $1';
        return (await storeClients.at(-1)!.query(sum, [schema])).rows[0].sum as number;
      };
      const before = await count();
      await client.acquire(last);
      await client.release(holder);
      const read = (await count()) - before;
      expect(await client.getOwners('key')).toEqual(['other/1']);
      return read;
    };
    const few = await rowsRead(100);
    expect(few).toBeGreaterThan(0);
    expect(await rowsRead(5_000)).toBeLessThanOrEqual(few + 5);
  });

  it('thousands of waiters that poll do so slowly, and keep their places', async () => {
    const client = connect(server.url, { listen: false, schema: 'polled' });
    const holders = await Promise.all(Array.from({ length: 1_500 }, () => client.holdKey()));
    await Promise.all(holders.map(({ key }) => client.joinQueue(key)));
    expect(await client.acquire(client.createClaim(holders[0].key))).toEqual({ status: 'busy', heartbeatMs: 1_000 });
    expect(await server.query("SELECT FROM polled.lock_claims WHERE place = 2 AND lease > '1 s'")).toHaveLength(1);
  });

  it('20,000 waited-for keys are all busy', async () => {
    const schema = 'many';
    const locks = await connectApp({ store: new PostgresLockStore(server.url, { schema }) });
    await server.query(`INSERT INTO ${schema}.lock_claims (key, owner, shared, permits, expires_at)
      SELECT ('lock:' || n)::bytea, 'other/1', false, 1, now() + '1 h' FROM generate_series(0, 19999) n`);
    const calls = Array.from({ length: 20_000 }, (_, n) => locks.withLock(`${n}`, () => 'ran').catch((error) => error));
    const outcomes = await Promise.all(calls);
    const others = outcomes.filter((outcome) => !(outcome instanceof LockBusyError));
    expect([...new Set(others.map((outcome) => `${outcome} ${outcome.cause}`))]).toEqual([]);
    await waitForWaiters(locks, '19999', 0);
  });
});
