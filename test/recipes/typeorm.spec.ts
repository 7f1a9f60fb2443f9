import { GoneException } from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import { LockModule, type LockService } from 'nestjs-locked';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import { DataSource } from 'typeorm';
import { startPostgres } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bootModule, createGate, isHeld, getLockService } from '../support/apps.js';
import { AddFence1700000000000, FencedShop, FraudCheck, Product, Shop } from './typeorm.js';

let postgres: Awaited<ReturnType<typeof startPostgres>>;

beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.query('CREATE TABLE product (id text PRIMARY KEY, stock integer NOT NULL)');
});
afterAll(() => postgres.stop());

async function startShop(fraudCheck = new FraudCheck()) {
  const app = await bootModule({
    imports: [
      TypeOrmModule.forRoot({
        type: 'postgres',
        url: postgres.url,
        poolSize: 1,
        entities: [Product],
        migrations: [AddFence1700000000000],
        migrationsRun: true,
      }),
      LockModule.forRoot({ store: new PostgresLockStore(postgres.url), shutdownGrace: 300 }),
    ],
    providers: [Shop, FencedShop, { provide: FraudCheck, useValue: fraudCheck }],
  });
  const locks = await getLockService(app);
  return { locks, db: app.get(DataSource), shop: app.get(Shop), fenced: app.get(FencedShop) };
}

const addProduct = (id: string, stock: number) => postgres.query('INSERT INTO product VALUES ($1, $2)', [id, stock]);
const getStock = async (id: string) => (await postgres.query('SELECT stock FROM product WHERE id = $1', [id]))[0].stock;

/** A fraud check that lasts until the test ends it. */
function stalledCheck() {
  const [reached, end] = [createGate(), createGate()];
  const approve = () => (reached.open(), end.opened);
  return { approve, reached: reached.opened, end: end.open };
}

async function takeAway(locks: LockService, key: string) {
  const { owner } = await waitUntil(async () => (await locks.inspect(key)).holders[0]);
  expect(await locks.forceRelease(key, owner)).toBe(true);
}

describe('a lock around a TypeORM transaction', () => {
  it('lasts until the commit, so that the last item is sold once', async () => {
    const [first, second, blocker] = [await startShop(), await startShop(), await startShop()];
    await addProduct('last', 1);
    // A deferred trigger keeps every commit waiting for as long as the blocker holds an advisory lock.
    await postgres.query(`
      CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON product INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`);
    await blocker.db.query('SELECT pg_advisory_lock(7)');

    const sale = first.shop.buy('last');
    const stalledCommits = `SELECT FROM pg_stat_activity WHERE query = 'COMMIT' AND wait_event = 'advisory'`;
    await waitUntil(async () => (await postgres.query(stalledCommits)).length === 1);
    const refusal = second.shop.buy('last').catch((error) => error);
    await waitUntil(async () => (await blocker.locks.inspect('product:last')).waiting === 1);
    await blocker.db.query('SELECT pg_advisory_unlock(7)');

    await sale;
    expect(await refusal).toBeInstanceOf(GoneException);
    expect(await getStock('last')).toBe(0);
  });
});

describe('a fencing column', () => {
  it('lets every holder write, and counts every sale', async () => {
    const shops = [await startShop(), await startShop()];
    await addProduct('busy', 25);

    await Promise.all(shops.flatMap(({ fenced }) => Array.from({ length: 10 }, () => fenced.buy('busy'))));

    expect(await getStock('busy')).toBe(5);
  });

  it("refuses a stale holder's write, even between the next holder's read and write", async () => {
    const [staleCheck, nextCheck] = [stalledCheck(), stalledCheck()];
    const [stale, next] = [await startShop(staleCheck), await startShop(nextCheck)];
    await addProduct('one', 1);

    const staleSale = stale.fenced.buy('one');
    await staleCheck.reached;
    await takeAway(next.locks, 'product:one');
    const nextSale = next.fenced.buy('one');
    await nextCheck.reached;

    staleCheck.end();
    await expect(staleSale).rejects.toThrow('A newer holder has the product.');
    expect(await getStock('one')).toBe(1);
    expect(await isHeld(next.locks, 'product:one')).toBe(true);

    nextCheck.end();
    await nextSale;
    expect(await getStock('one')).toBe(0);
  });

  it('refuses the stamp of a holder that went stale before it read', async () => {
    const [stale, next] = [await startShop(), await startShop()];
    await addProduct('two', 2);
    const onlyConnection = stale.db.createQueryRunner();
    await onlyConnection.connect();

    const staleSale = stale.fenced.buy('two').catch((error) => error);
    // The body has started once it waits for a connection.
    const { master: pool } = stale.db.driver as unknown as { master: { waitingCount: number } };
    await waitUntil(() => pool.waitingCount === 1);
    await takeAway(next.locks, 'product:two');
    await next.fenced.buy('two');
    await onlyConnection.release();

    expect((await staleSale).message).toBe('No such product, or a newer holder has it.');
    expect(await getStock('two')).toBe(1);
  });
});
