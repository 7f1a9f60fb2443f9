import { inspect } from 'node:util';
import { type CommandStartedEvent, MongoClient, type MongoClientOptions } from 'mongodb';
import mongoose from 'mongoose';
import { LockStoreError, LockUsageError } from 'nestjs-locked';
import { MongoLockStore } from 'nestjs-locked/mongodb';
import { type MongoServer, startMongo, startMongoReplicaSet } from '../../tools/servers/mongodb.js';
import { startProxy } from '../../tools/servers/proxy.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { expectToShareLocks, defineOutageScenarios, openDirectClient } from '../contract/kit-stores.js';
import { isHeld, waitUntilStoreUp } from '../support/apps.js';
import { scenario } from '../support/scenario.js';

let server: MongoServer;

beforeAll(async () => void (server = await startMongo()));
afterAll(() => server.stop());

scenario('a lock outlasts an election, and nothing is granted without a majority', async (test) => {
  const set = test.use(await startMongoReplicaSet({ members: 3 }));
  const careless = test.use(new MongoClient(set.url, { w: 1, readPreference: 'secondary' }));
  const [locks, other] = await Promise.all(
    [set.url, careless].map((it) => test.app({ store: new MongoLockStore(it) })),
  );
  const lock = await locks.acquire('key');

  await (await set.primary()).kill();
  await Promise.all([waitUntilStoreUp(locks), waitUntilStoreUp(other)]);
  expect(await isHeld(other, 'key')).toBe(true);
  lock.assertHeld();
  await lock.release();
  expect(await other.withLock('key', ({ fencingToken }) => fencingToken)).toBeGreaterThan(lock.fencingToken);

  const primary = await set.primary();
  for (const member of set.servers) if (member !== primary) member.pause();
  await expect(other.tryAcquire('minority')).rejects.toThrow(LockStoreError);
  for (const member of set.servers) member.resume();
  await waitUntil(() => locks.withLock('minority', () => true, { wait: 0 }));
});

scenario("the log has the driver's reason for finding no server", async (test) => {
  const proxy = await startProxy(server);
  await proxy.stop();
  const { warnings } = openDirectClient(test, new MongoLockStore(`mongodb://${proxy.host}:${proxy.port}/test`));
  expect(await waitUntil(() => warnings[0])).toMatch(/cannot be reached.*ECONNREFUSED/);
});

scenario('documents have the documented format, and those of crashes and releases are deleted', async (test) => {
  const open = () => openDirectClient(test, new MongoLockStore(server.url, { collection: 'swept' }));
  const [directClient, crashed] = [open(), open()];
  const claim = directClient.createClaim('held', { name: 'job' });
  const { token } = await directClient.expectGrant(claim);
  const used = Array.from({ length: 2_100 }, (_, index) => crashed.createClaim(`used:${index}`, { ttlMs: 100 }));
  await Promise.all(used.map((other) => crashed.expectGrant(other)));
  await crashed.crash();

  const collection = test.use(new MongoClient(server.url)).db().collection('swept');
  await waitUntil(async () => (await collection.countDocuments()) === 2, 40_000);
  const [watermark, held] = await collection.find().sort('_id').toArray();
  expect(watermark).toMatchObject({ _id: '', value: expect.stringMatching(/^\d{13}$/) });
  expect(Object.keys(held)).toEqual(['_id', 'version', 'value', 'expiresAt']);
  const times = { since: held.expiresAt - claim.ttlMs, until: held.expiresAt.getTime() };
  const holder = { owner: claim.owner, name: 'job', mode: 'exclusive', permits: 1, ...times };
  expect([held._id, JSON.parse(held.value)]).toEqual(['held', { holders: [holder], waiters: [], token }]);
});

defineOutageScenarios(
  () => server,
  (url) => new MongoLockStore(url),
);

const CLIENTS: Record<string, MongoClientOptions> = {
  'unacknowledged writes': { w: 0, readPreference: 'secondaryPreferred', readConcernLevel: 'available' },
  'raw results': { raw: true },
  'other number types': { promoteValues: false, promoteLongs: false },
  'big integers and ids of its own': { useBigInt64: true, forceServerObjectId: true, ignoreUndefined: true },
  'the strict Stable API and one connection': { serverApi: { version: '1', strict: true }, maxPoolSize: 1 },
};
for (const [title, options] of Object.entries(CLIENTS)) {
  scenario(`a client with ${title} shares locks with a URL, writes to a majority, and is left open`, async (test) => {
    const client = test.use(new MongoClient(server.url, { ...options, monitorCommands: true }));
    const writes: CommandStartedEvent[] = [];
    client.on('commandStarted', (event) => /^(insert|update|delete)$/.test(event.commandName) && writes.push(event));
    await expectToShareLocks(test, new MongoLockStore(client), new MongoLockStore(server.url));
    expect(new Set(writes.map(({ command }) => command.writeConcern.w))).toEqual(new Set(['majority']));

    const directClient = openDirectClient(test, new MongoLockStore(client, { collection: `empty.${title.length}` }));
    expect(await Promise.all([1, 2].map(() => directClient.tryAcquire(directClient.createClaim(title))))).toEqual([
      true,
      false,
    ]);
    await directClient.dispose();
    await client.db().command({ ping: 1 });
  });
}

scenario("a Mongoose app's client and database work", async (test) => {
  const connection = test.use(await mongoose.createConnection(server.url).asPromise());
  await expectToShareLocks(test, new MongoLockStore(connection.getClient()), new MongoLockStore(server.url));
  await expectToShareLocks(test, new MongoLockStore(connection.db!), new MongoLockStore(server.url));
  expect(() => new MongoLockStore(connection as never)).toThrow(/pass connection.db/);
});

scenario('a URL may have spaces, a line end or capitals', async (test) => {
  await expectToShareLocks(
    test,
    new MongoLockStore(` ${server.url.replace('mongodb', 'MongoDB')}\n`),
    new MongoLockStore(server.url),
  );
});

scenario("the app's client recovers from a failed first connection, but is not reopened once closed", async (test) => {
  const proxy = test.use(await startProxy(server));
  const url = server.url.replace(`:${server.port}`, `:${proxy.port}`);
  const client = test.use(new MongoClient(url, { serverSelectionTimeoutMS: 500 }));
  const directClient = openDirectClient(test, new MongoLockStore(client));
  proxy.disconnectAll();
  await expect(directClient.getOwners('key')).rejects.toThrow();
  proxy.clearFaults();
  await waitUntil(() => directClient.getOwners('key'));
  await client.close();
  await expect(directClient.getOwners('key')).rejects.toThrow(/must be connected/);
});

it.each([
  [undefined],
  [''],
  [{}],
  ['mysql://shop:secret@127.0.0.1/shop'],
  ['mongodb://shop:secret/1@127.0.0.1/shop'],
  ['mongodb://shop:secret@/shop'],
  ['mongodb://127.0.0.1/shop', { collection: 'a$b' }],
  ['mongodb://127.0.0.1/shop', { table: 'locks' }],
  ['mongodb://127.0.0.1/shop', null],
] as unknown[][])('%j %j is a usage error that shows no password', (...args) => {
  const create = () => new MongoLockStore(...(args as [string]));
  expect(create).toThrow(LockUsageError);
  expect(create).not.toThrow(/secret/);
});

it('a logged store shows no password', () => {
  expect(inspect(new MongoLockStore('mongodb://shop:secret@127.0.0.1/shop'), { depth: 9 })).not.toContain('secret');
});
