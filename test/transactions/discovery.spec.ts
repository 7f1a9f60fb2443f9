import { jest } from '@jest/globals';
import { Global, Inject, Injectable, Module, type Provider, Scope } from '@nestjs/common';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/sql-js';
import mariadb from 'mariadb';
import { MongoClient } from 'mongodb';
import { createPool } from 'mysql2/promise';
import { currentLock, LockLostError, type LockModuleOptions, LockService, MemoryLockStore } from 'nestjs-locked';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import pg from 'pg';
import postgresJs from 'postgres';
import initSqlJs from 'sql.js';
import { TransactionTracker } from '../../lib/transactions/statements/transaction-tracker.js';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { closeAfterTest, errors, infos, isHeld, logs, registerCleanup, startApp, warnings } from '../support/apps.js';
import { revokeLock } from './cases.js';
import { createPrisma8Client } from './libraries/prisma8.js';
import { WALLET_TABLE } from './ledger.js';
import { type Client, generateClient, prismaOptions } from './libraries/prisma.js';

let postgres: PostgresServer;

beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.query(WALLET_TABLE);
});
afterAll(() => postgres.stop());

/** Each has a class of its own, so no test gains from what another one's app has found. */
function createClient() {
  const client = new (generateClient())(prismaOptions(postgres.url));
  registerCleanup(() => client.$disconnect());
  return client;
}

const start = (...providers: Provider[]) =>
  startApp({ store: new MemoryLockStore(), transactions: undefined }, { providers });

const retainsLocks = (client: Client, locks: LockService) =>
  client.$transaction(() => locks.withLock('a', async () => {}).then(() => isHeld(locks, 'a')));

type Make = () => Client;

const PROVIDERS: Record<string, (make: Make) => object> = {
  'a value': (make) => ({ useValue: make() }),
  'the result of an async factory': (make) => ({ useFactory: async () => make() }),
  'an extended client': (make) => ({ useFactory: () => make().$extends({}).$extends({}) }),
  'a field of a service': (make) => ({
    useClass: class {
      client = make();
    },
  }),
  'a field that onModuleInit sets': (make) => ({
    useClass: class {
      client?: Client;
      onModuleInit() {
        this.client = make();
      }
    },
  }),
  'in a map of tenants': (make) => ({ useFactory: () => ({ tenants: new Map([['acme', { client: make() }]]) }) }),
  'made for each request': (make) => ({ useFactory: make, scope: Scope.REQUEST }),
};

describe('a client keeps locks when it is', () => {
  it.each(Object.keys(PROVIDERS))('%s', async (kind) => {
    let client!: Client;
    const { app, locks } = await start({
      provide: 'db',
      ...PROVIDERS[kind](() => (client = createClient())),
    } as Provider);
    const provided = await app.resolve('db');

    expect(await retainsLocks('$transaction' in provided ? provided : client, locks)).toBe(true);
  });

  it('used in the onModuleInit of a global module that starts first', async () => {
    @Injectable()
    class Seeder {
      kept?: boolean;
      @Inject('db') client!: Client;
      @Inject(LockService) locks!: LockService;

      async onModuleInit() {
        this.kept = await retainsLocks(this.client, this.locks);
      }
    }
    @Global()
    @Module({ providers: [Seeder, { provide: 'db', useFactory: async () => createClient() }] })
    class DatabaseModule {}

    const { app } = await startApp(
      { store: new MemoryLockStore(), transactions: undefined },
      { imports: [DatabaseModule] },
    );
    expect(app.get(Seeder).kept).toBe(true);
  });
});

it("a client of Prisma 8 that is a provider rejects with the lock's own error", async () => {
  const db = closeAfterTest(createPrisma8Client(postgres.url));
  const { locks } = await start({ provide: 'db', useValue: db });
  const outcome = db.transaction(async (tx) => {
    const create = () => tx.orm.public.Wallet.create({ id: 'lost', balance: 1 }).then(() => [currentLock()]);
    await revokeLock(locks, (await locks.withLock('a', create))[0]);
  });
  await expect(outcome).rejects.toThrow(LockLostError);
  expect([await postgres.query("SELECT FROM wallet WHERE id = 'lost'"), warnings]).toEqual([[], []]);
});

it("the PostgreSQL store's own transactions are not tracked", async () => {
  const { locks } = await startApp({ store: new PostgresLockStore(postgres.url), transactions: undefined });
  const start = jest.spyOn(TransactionTracker.prototype, 'start');
  registerCleanup(() => start.mockRestore());
  await locks.withLock('a', () => {});
  expect(start.mock.calls.filter(([{ kind }]) => kind === 'begin')).toEqual([]);
});

describe('the transactions option', () => {
  const startWith = (transactions: unknown) =>
    startApp({ store: new MemoryLockStore(), transactions } as LockModuleOptions);

  it('instruments a client that no provider holds', async () => {
    const [client, otherClient] = [createClient(), createClient()];
    const { locks } = await startWith({ clients: [client] });
    expect([await retainsLocks(client, locks), await retainsLocks(otherClient, locks)]).toEqual([true, false]);
  });

  it('accepts a client of each driver', async () => {
    const mariadbPool = mariadb.createPool({ host: '127.0.0.1', port: postgres.port, minimumIdle: 0 });
    registerCleanup(() => mariadbPool.end());
    const clients = [
      new pg.Pool(),
      new pg.Client(),
      postgresJs(),
      createPool({}),
      mariadbPool,
      new MongoClient('mongodb://127.0.0.1'),
    ];
    await startWith({ clients });
    expect(logs).toEqual([]);
  });

  it('fails start-up for a client that is not supported', () =>
    expect(startWith({ clients: [new pg.Pool(), { query() {} }] })).rejects.toThrow(
      /clients\[1\] could not be instrumented/,
    ));

  it.each([true, [], { client: [] }])('rejects %j', (value) =>
    expect(startWith(value)).rejects.toThrow(/"transactions" must be false, or \{ clients/),
  );

  it('instruments nothing if it is false', async () => {
    const client = createClient();
    const providers = [{ provide: 'db', useValue: client }];
    const { locks } = await startApp({ store: new MemoryLockStore(), transactions: false }, { providers });
    expect(await retainsLocks(client, locks)).toBe(false);
    expect(infos.join()).not.toContain('Instrumented');
  });
});

describe('start-up', () => {
  it('logs one line with the instrumented packages', async () => {
    await start({ provide: 'db', useValue: createClient() });
    expect(infos.filter((line) => line.startsWith('Instrumented'))).toEqual([
      expect.stringMatching(/: pg, .*@prisma\/client/),
    ]);
    expect(logs).toEqual([]);
  });

  it('logs an error if a library has renamed the method that begins a transaction', async () => {
    await start({ provide: 'db', useValue: { _originalClient: { $runTransaction() {} }, $connect() {} } });
    expect(errors).toEqual([
      expect.stringMatching(/instrument @prisma\/client.*no method.*\$transaction.*locks\.scope/),
    ]);
  });

  it('logs an error if an adapter throws', async () => {
    const transaction = () => {
      throw new Error('Not connected');
    };
    await start({ provide: 'db', useValue: { withoutPlugins() {}, selectFrom() {}, introspection: {}, transaction } });
    expect(errors).toEqual([expect.stringMatching(/instrument kysely.*Not connected/)]);
  });

  it('warns of a library on a driver that is not observed', async () => {
    await start({ provide: 'db', useValue: drizzle(new (await initSqlJs()).Database()) });
    expect(warnings).toEqual([expect.stringMatching(/drizzle-orm uses a database driver whose transactions cannot/)]);
  });
});

it('the search passes proxies that throw, calls no getter and ends on cycles', async () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const read = jest.fn();
  const service = Object.defineProperty({ proxy, self: {}, client: createClient() }, 'lazy', {
    get: read,
    enumerable: true,
  });
  service.self = service;

  const { locks } = await start({ provide: 'db', useValue: service });
  expect(await retainsLocks(service.client, locks)).toBe(true);
  expect(read).not.toHaveBeenCalled();
});

it('a second app adds no second wrapper', async () => {
  const client = createClient();
  await start({ provide: 'db', useValue: client });
  const wrapped = client.$transaction;
  await start({ provide: 'db', useValue: client });

  expect(client.$transaction).toBe(wrapped);
  expect([wrapped.name, wrapped.length]).toEqual(['$transaction', 2]);
});

it("Prisma's batch of queries runs as before", async () => {
  const client = createClient();
  await start({ provide: 'db', useValue: client });
  const data = { id: 'batch', balance: 1 };

  expect(await client.$transaction([client.wallet.create({ data })])).toEqual([data]);
});

it('a synchronous SQLite transaction stays synchronous', async () => {
  const db = drizzle(new (await initSqlJs()).Database());
  await start({ provide: 'db', useValue: db });

  expect(db.transaction((tx) => tx.values(sql`select 7`))).toEqual([[7]]);
});
