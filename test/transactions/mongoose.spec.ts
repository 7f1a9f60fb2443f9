import { getConnectionToken } from '@nestjs/mongoose';
import { type Connection, mongo } from 'mongoose';
import { currentLock, LockLostError } from 'nestjs-locked';
import { type MongoReplicaSet, startMongoReplicaSet } from '../../tools/servers/mongodb.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { isHeld } from '../support/apps.js';
import { revokeLock, describeTransactionCases } from './cases.js';
import { mongoose, mongooseByHand } from './libraries/mongoose.js';

let replicaSet: MongoReplicaSet;
let redis: RedisServer;

beforeAll(async () => {
  [replicaSet, redis] = await Promise.all([startMongoReplicaSet(), startRedis()]);
});
afterAll(() => Promise.all([replicaSet.stop(), redis.stop()]));

describe('Mongoose', () => {
  const test = describeTransactionCases(mongoose, () => ({ database: replicaSet.url, redis: redis.url }));

  it("keeps locks for a session's withTransaction too", async () => {
    const { app, locks, key } = test;
    const session = await app.get<Connection>(getConnectionToken()).startSession();
    const held = await session.withTransaction(() =>
      locks.withLock(key, async () => {}).then(() => isHeld(locks, key)),
    );
    await session.endSession();
    expect(held).toBe(true);
  });

  it.each([
    ['still held', false],
    ['lost', true],
  ])("starts a retried callback clean, when the first attempt's lock is %s", async (_, lost) => {
    const { ledger, locks, id, key } = test;
    const conflict = new mongo.MongoServerError({ message: 'Conflict', errorLabels: ['TransientTransactionError'] });
    const credit = async () => (await ledger.write(id, (await ledger.read(id)) + 1), [currentLock()]);
    let attempts = 0;

    await ledger.transaction(async () => {
      const [lock] = await locks.withLock(key, credit, { ttl: ++attempts === 1 && lost ? 900 : 30_000 });
      if (attempts > 1) return;
      if (lost) await revokeLock(locks, lock);
      throw conflict;
    });

    expect([attempts, await ledger.read(id)]).toEqual([2, 1]);
  });
});

describe('Mongoose, by hand', () => {
  const test = describeTransactionCases(mongooseByHand, () => ({ database: replicaSet.url, redis: redis.url }));

  it('releases the lock of a session that ends inside its transaction', async () => {
    const { app, locks, key } = test;
    const connection = app.get<Connection>(getConnectionToken());
    const session = await connection.startSession();
    session.startTransaction();
    await locks.withLock(key, () => connection.collection('wallets').findOne({}, { session }));
    expect(await isHeld(locks, key)).toBe(true);
    await session.endSession();
    await waitUntil(async () => !(await isHeld(locks, key)));
  });

  it("aborts under a lost handle, also in withTransaction's own commit", async () => {
    const { app, locks, id, key } = test;
    const connection = app.get<Connection>(getConnectionToken());
    await using lock = await locks.acquire(key);
    await revokeLock(locks, lock);
    const update = (session: mongo.ClientSession) =>
      connection.model('Wallet').updateOne({ _id: id }, { balance: 7 }, { session });
    await expect(connection.transaction(update)).rejects.toThrow(LockLostError);
    expect(await test.ledger.read(id)).toBe(0);
  });
});
