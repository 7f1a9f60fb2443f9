import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Locked } from 'nestjs-locked';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { closeAfterTest, startApp } from '../support/apps.js';

/** Slow work, which fails as often as it is told to. */
class Backend {
  calls = 0;
  failures = 0;

  async fulfil(_orderId: string) {
    this.calls++;
    await sleep(10);
    if (this.failures-- > 0) throw new Error('The warehouse is down.');
  }

  async buildReport(id: string) {
    await this.fulfil(id);
    return `Report ${id}`;
  }
}

@Injectable()
export class Webhooks {
  constructor(
    private readonly redis: Redis,
    private readonly backend: Backend,
  ) {}

  @Locked('webhook:<event.id>')
  async handle(event: { id: string; orderId: string }) {
    if (await this.redis.exists(`handled:${event.id}`)) return;
    await this.backend.fulfil(event.orderId);
    await this.redis.set(`handled:${event.id}`, 1, 'EX', 7 * 86_400);
  }
}

@Injectable()
export class Reports {
  constructor(
    private readonly redis: Redis,
    private readonly backend: Backend,
  ) {}

  async get(id: string) {
    return (await this.redis.get(`report:${id}`)) ?? this.refill(id);
  }

  @Locked('report:<id>')
  async refill(id: string) {
    const cached = await this.redis.get(`report:${id}`);
    if (cached !== null) return cached;
    const report = await this.backend.buildReport(id);
    await this.redis.set(`report:${id}`, report, 'EX', 60);
    return report;
  }
}

let redis: RedisServer;

beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

/** Two instances of an app, each of them five times. */
async function startInstances(backend: Backend) {
  const values = [
    { provide: Redis, useValue: closeAfterTest(new Redis(redis.url)) },
    { provide: Backend, useValue: backend },
  ];
  const start = () => startApp({ redis: redis.url }, { providers: [Webhooks, Reports, ...values] });
  return [await start(), await start()].flatMap(({ app }) => Array.from({ length: 5 }, () => app));
}

it('a webhook that is delivered ten times is handled once, although its first attempt fails', async () => {
  const backend = Object.assign(new Backend(), { failures: 1 });
  const apps = await startInstances(backend);

  const outcomes = await Promise.allSettled(apps.map((app) => app.get(Webhooks).handle({ id: 'e1', orderId: 'o1' })));

  expect(outcomes.filter(({ status }) => status === 'rejected')).toHaveLength(1);
  expect(backend.calls).toBe(2);
});

it('one of ten callers refills a cache', async () => {
  const backend = new Backend();
  const apps = await startInstances(backend);

  expect(await Promise.all(apps.map((app) => app.get(Reports).get('sales')))).toEqual(Array(10).fill('Report sales'));
  expect(backend.calls).toBe(1);
});
