import { Test } from '@nestjs/testing';
import { RedisDatabase } from '../../sample/database/redis.database.js';
import { FraudCheckService } from '../../sample/fraud-check.service.js';
import { ShopModule } from '../../sample/shop.module.js';

/** Starts the shop in this process, with its locks and rows on one Redis. */
export async function openShop(redis: string, fraudCheck = new FraudCheckService()) {
  const shop = ShopModule.register({ locks: { redis }, database: new RedisDatabase(redis) });
  const module = await Test.createTestingModule({ imports: [shop] })
    .overrideProvider(FraudCheckService)
    .useValue(fraudCheck)
    .compile();
  const app = module.createNestApplication({ logger: false });
  await app.listen(0, '127.0.0.1');
  return { app, call: getClient(await app.getUrl()) };
}

export type Shop = Awaited<ReturnType<typeof openShop>>;

export function getClient(url: string) {
  return async (method: string, path: string, body?: object) => {
    const headers = body && { 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, body: (await response.json()) as Record<string, unknown> };
  };
}
