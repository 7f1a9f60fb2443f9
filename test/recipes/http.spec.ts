import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Param, Post } from '@nestjs/common';
import { HealthCheck, HealthCheckService, HealthIndicatorService, TerminusModule } from '@nestjs/terminus';
import { Locked, LockModule, LockService } from 'nestjs-locked';
import { HOST } from '../../tools/servers/ports.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { compileModule, closeAfterTest, getLockService } from '../support/apps.js';
import { FastifyAdapter } from '@nestjs/platform-fastify';

@Controller('seats')
export class SeatsController {
  private sold = 0;

  @Post(':seat/booking')
  @Locked('seat:<seat>', { wait: 0 })
  async book(@Param('seat') seat: string) {
    return { seat };
  }

  @Post('next')
  @Locked('seats')
  async next() {
    const seat = this.sold + 1;
    await sleep(2);
    return (this.sold = seat);
  }
}

@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly locks: LockService,
  ) {}

  @Get('ready')
  @HealthCheck()
  ready() {
    return this.health.check([() => this.checkLocks()]);
  }

  private async checkLocks() {
    const indicator = this.indicators.check('locks');
    try {
      await this.locks.ping();
      return indicator.up();
    } catch {
      return indicator.down();
    }
  }
}

let redis: Awaited<ReturnType<typeof startRedis>>;

beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

async function serve(adapter?: InstanceType<typeof FastifyAdapter>) {
  const module = await compileModule({
    imports: [LockModule.forRoot({ redis: redis.url, storeTimeout: 1_000 }), TerminusModule],
    controllers: [SeatsController, HealthController],
  });
  const app = closeAfterTest(adapter ? module.createNestApplication(adapter) : module.createNestApplication());
  await app.listen(0, HOST);
  const url = await app.getUrl();
  const request = async (method: string, path: string) => {
    const response = await fetch(url + path, { method });
    return { status: response.status, body: await response.json() };
  };
  return { locks: await getLockService(app), request };
}

describe('on Fastify', () => {
  it('runs parallel requests one at a time', async () => {
    const { request } = await serve(new FastifyAdapter());

    const answers = await Promise.all(Array.from({ length: 10 }, () => request('POST', '/seats/next')));

    expect(new Set(answers.map(({ body }) => body)).size).toBe(10);
  });

  it('answers 409 when busy and 503 when the store is down, and names no key or host', async () => {
    const { locks, request } = await serve(new FastifyAdapter());
    const book = () => request('POST', '/seats/12A/booking');

    const lock = await locks.acquire('seat:12A');
    expect(await book()).toEqual({
      status: 409,
      body: { statusCode: 409, message: 'The resource is busy. Try again shortly.' },
    });
    await lock.release();
    expect(await book()).toEqual({ status: 201, body: { seat: '12A' } });

    await redis.kill();
    expect(await book()).toEqual({ status: 503, body: { statusCode: 503, message: 'Service Unavailable' } });
    await redis.restart();
  });
});

describe('a Terminus health check on ping', () => {
  it('is down, with no detail, while the store answers but can grant no lock, and then recovers', async () => {
    const { request } = await serve();
    const check = () => request('GET', '/health/ready');
    expect(await check()).toMatchObject({ status: 200, body: { details: { locks: { status: 'up' } } } });

    await redis.client.config('SET', 'min-replicas-to-write', '1');
    expect(await redis.client.ping()).toBe('PONG');
    const down = { locks: { status: 'down' } };
    expect(await check()).toEqual({ status: 503, body: { status: 'error', info: {}, error: down, details: down } });

    await redis.client.config('SET', 'min-replicas-to-write', '0');
    await waitUntil(async () => (await check()).status === 200);
  });
});
