import { randomUUID } from 'node:crypto';
import { SchedulerRegistry } from '@nestjs/schedule';
import { LockService } from 'nestjs-locked';
import { isHeld } from '../support/apps.js';
import { RestockJob } from '../../sample/stock/restock.job.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { openShop, type Shop } from './shop.js';

let redis: RedisServer;
let shops: Shop[];

beforeAll(async () => {
  redis = await startRedis();
  shops = await Promise.all([openShop(redis.url), openShop(redis.url), openShop(redis.url)]);
});

afterAll(async () => {
  await Promise.all(shops.map(({ app }) => app.close()));
  await redis.stop();
});

async function placeOrder() {
  await shops[0].call('POST', '/items/cap/stock', { quantity: 1 });
  const { body } = await shops[0].call('POST', '/items/cap/buy');
  return `/orders/${body.orderId}`;
}

const untilInvoiced = (order: string) => waitUntil(async () => (await shops[0].call('GET', order)).body.invoice);

describe('three instances of the shop', () => {
  it('bake once when the job is called on all of them at the same instant', async () => {
    const readStock = async () => (await shops[0].call('GET', '/items/bread')).body.stock as number;
    for (const { app } of shops) await app.get(SchedulerRegistry).getCronJob('restock').stop();
    await waitUntil(async () => !(await isHeld(shops[0].app.get(LockService), 'scheduler:RestockJob.bakeBread')));
    const stockBefore = await readStock();
    await Promise.all(shops.map(({ app }) => app.get(RestockJob).bakeBread()));

    expect(await readStock()).toBe(stockBefore + 10);
  });

  it('sell each item once', async () => {
    await shops[0].call('POST', '/items/hat/stock', { quantity: 4 });
    const answers = await Promise.all([...shops, ...shops].map(({ call }) => call('POST', '/items/hat/buy')));

    expect(answers.map(({ status }) => status).sort()).toEqual([201, 201, 201, 201, 410, 410]);
    expect((await shops[1].call('GET', '/items/hat')).body).toEqual({ stock: 0 });
  });

  it('either ship an order or cancel it, never both', async () => {
    const order = await placeOrder();
    await shops[0].call('PATCH', order, { status: 'paid' });
    await untilInvoiced(order);
    const answers = await Promise.all([
      shops[1].call('PATCH', order, { status: 'shipped' }),
      shops[2].call('PATCH', order, { status: 'cancelled' }),
    ]);

    expect(answers.map(({ status }) => status).sort()).toEqual([200, 422]);
    expect(answers).toContainEqual(await shops[0].call('GET', order));
  });

  it("keep both a listener's invoice and a change that races it", async () => {
    const order = await placeOrder();
    await shops[0].call('PATCH', order, { status: 'paid' });
    await shops[1].call('PATCH', order, { status: 'shipped' });
    const invoice = await untilInvoiced(order);

    expect((await shops[2].call('GET', order)).body).toMatchObject({ status: 'shipped', invoice });
  });

  it('turn down bad requests', async () => {
    const { call } = shops[0];

    expect((await call('POST', '/items/hat/stock', { quantity: -1 })).status).toBe(400);
    expect((await call('POST', '/items/hat/stock', { quantity: 'many' })).status).toBe(400);
    expect((await call('PATCH', await placeOrder(), { status: 'lost' })).status).toBe(400);
    expect((await call('PATCH', `/orders/${randomUUID()}`, { status: 'paid' })).status).toBe(404);
  });
});
