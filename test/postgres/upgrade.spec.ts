// The schema of release 0.1.0 meets this one. test/compatibility runs whole apps of the two side by side.
import { LockUsageError } from 'nestjs-locked';
import * as current from 'nestjs-locked/postgres';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { buildRelease, resolveEntryPoint } from '../../tools/builds.js';
import { startPostgres, type PostgresServer } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { registerCleanup } from '../support/apps.js';
import { adaptLegacyStore } from '../support/legacy-store.js';
import { cleanUp, connect, waitUntilListening, openSession } from './clients.js';

let server: PostgresServer;
let first: typeof current;
beforeAll(async () => {
  server = await startPostgres();
  first = await import(resolveEntryPoint(await buildRelease('0.1.0'), './postgres'));
}, 120_000);
afterEach(cleanUp);
afterAll(() => server.stop());

const as = (user: string) => ({ host: server.host, port: server.port, user, database: 'postgres' });

function connectOld(user: string, options: current.PostgresLockStoreOptions) {
  const client = new DirectClient(adaptLegacyStore(new first.PostgresLockStore(as(user), options)), '', 10_000);
  registerCleanup(() => client.dispose());
  return client;
}

/** Passes a key from each client to the other through the queue. */
async function expectToShareLocks(a: DirectClient, b: DirectClient) {
  for (const [holding, waiting] of [
    [a, b],
    [b, a],
  ]) {
    const holder = await holding.holdKey();
    const waiter = await waiting.joinQueue(holder.key);
    await holding.release(holder);
    await waitUntil(() => waiting.wokenOwners.includes(waiter.owner));
    expect((await waiting.expectGrant(waiter)).token).toBeGreaterThan(holder.token);
    expect(await holding.probeKey(holder.key)).toBe('busy');
  }
}

it('is done by the store under a held lock, and survives the old SQL being run again', async () => {
  const schema = `it's "old"`;
  const old = await waitUntilListening(connectOld('postgres', { schema }));
  const holder = await old.holdKey();
  const client = await waitUntilListening(connect(server.url, { schema }));
  expect((await client.connection.inspect(holder.key)).holders).toEqual([
    { owner: holder.owner, expiresIn: expect.any(Number) },
  ]);
  expect(await old.renew(holder)).toBe(true);
  await server.query(first.lockSchemaSql({ schema }));
  await expectToShareLocks(old, client);
});

it.each([
  ['a role without DDL rights', 'unprivileged', true, 'permission denied'],
  ['createSchema: false', 'migrated', false, '"createSchema" is false'],
])('with %s is asked for at start-up and in each call, while old pods go on', async (_, name, createSchema, reason) => {
  const grants = { schema: name, grantTo: name };
  await server.query(`CREATE ROLE ${name} LOGIN; ${first.lockSchemaSql(grants)}`);
  const old = await waitUntilListening(connectOld(name, { schema: name, createSchema }));
  const client = connect(as(name), { schema: name, createSchema });
  const step = new RegExp(`${reason}.*lockSchemaSql.*new migration`);
  await waitUntil(() => client.warnings.length > 0);
  expect(client.warnings).toEqual([expect.stringMatching(step)]);
  const error = await client.holdKey().catch((error) => error);
  expect(error).toBeInstanceOf(LockUsageError);
  expect(error.message).toMatch(step);
  const holder = await old.holdKey();

  await server.query(current.lockSchemaSql(grants));
  expect(await client.probeKey(holder.key)).toBe('busy');
  await expectToShareLocks(old, await waitUntilListening(client));
});

it('does not hold up old pods while a backup keeps it from altering the table', async () => {
  const old = connectOld('postgres', { schema: 'backed_up' });
  const holder = await old.holdKey();
  const backup = await openSession(server);
  await backup.query('BEGIN; LOCK backed_up.lock_claims IN ACCESS SHARE MODE');
  const client = connect(server.url, { schema: 'backed_up' });
  await expect(client.holdKey()).rejects.toThrow('lock timeout');
  expect(await old.renew(holder)).toBe(true);
  await backup.query('COMMIT');
  expect(await client.probeKey(holder.key)).toBe('busy');
});
