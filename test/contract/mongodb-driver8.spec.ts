import { jest } from '@jest/globals';
import { MongoClient } from 'mongodb8';

// The store connects with the app's copy of the driver, which is the real version 8 here.
jest.unstable_mockModule('mongodb', () => ({ MongoClient }));
const { MongoLockStore } = await import('nestjs-locked/mongodb');
const { startMongoReplicaSet } = await import('../../tools/servers/mongodb.js');
const { describeStore } = await import('./contract.js');

let server: Awaited<ReturnType<typeof startMongoReplicaSet>>;
beforeAll(async () => (server = await startMongoReplicaSet()));
afterAll(() => server.stop());

describeStore('MongoDB, with driver 8', { createStore: () => new MongoLockStore(server.url), shortestLease: 3_000 });
