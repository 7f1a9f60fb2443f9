import {
  Body,
  Controller,
  ForbiddenException,
  Get,
  HttpCode,
  Injectable,
  NotFoundException,
  Param,
  ParseIntPipe,
  Post,
  Sse,
  UseGuards,
  UseInterceptors,
  type CanActivate,
  type ExecutionContext,
  type INestApplication,
} from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { LockBusyError, LockModule, LockService, LockStoreError, Locked, currentLock } from 'nestjs-locked';
import { once } from 'node:events';
import { map, Subject, type Observable } from 'rxjs';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { compileModule, waitUntilStoreUp } from '../support/apps.js';
import { createGate, isHeld, keys } from './apps.js';

const Roles = Reflector.createDecorator<string[]>();

@Injectable()
class RolesGuard implements CanActivate {
  constructor(private readonly reflector: Reflector) {}

  canActivate(context: ExecutionContext) {
    const roles = this.reflector.get(Roles, context.getHandler());
    if (roles && !roles.includes(context.switchToHttp().getRequest().headers.role)) throw new ForbiddenException();
    return true;
  }
}

@Controller()
class OrdersController {
  feed = new Subject<{ data: string }>();
  runs = 0;

  @Locked('secret:<id>', { wait: 0 })
  @Post('above/:id')
  @HttpCode(202)
  @UseGuards(RolesGuard)
  @Roles(['admin'])
  async above(@Param('id', ParseIntPipe) id: number) {
    return { id, keys: keys() };
  }

  @Post('below/:id')
  @HttpCode(202)
  @UseGuards(RolesGuard)
  @Roles(['admin'])
  @Locked('secret:<id>', { wait: 0 })
  async below(@Param('id', ParseIntPipe) id: number) {
    return { id, keys: keys() };
  }

  @Post('body')
  @Locked('secret:<dto.id>')
  async body(@Body() dto: { id: unknown }) {
    this.runs++;
    return dto;
  }

  @Post('lost')
  @Locked('secret:lost', { ttl: 1_500 })
  async lost() {
    await once(currentLock().signal, 'abort');
    return 'secret result';
  }

  @Sse('feed')
  @Locked('feed', { wait: 0 })
  events(): Observable<{ data: string }> {
    return this.feed;
  }

  @Get('unannotated')
  @UseInterceptors({ intercept: (_, next) => next.handle().pipe(map((last) => ({ last }))) })
  @Locked('feed', { wait: 0 })
  unannotated() {
    return this.feed.asObservable();
  }

  @Locked('secret:<id>', { onBusy: 'skip' })
  async skipping(id: number): Promise<number | undefined> {
    this.runs++;
    return id;
  }

  @Locked('failing')
  async failing(work: () => Promise<void>) {
    await work();
  }
}

let redis: Awaited<ReturnType<typeof startRedis>>;
let app: INestApplication;
let locks: LockService;
let orders: OrdersController;
let url: string;

async function boot() {
  redis = await startRedis();
  const imports = [LockModule.forRoot({ redis: redis.url, storeTimeout: 1_000 })];
  const module = await compileModule({ imports, controllers: [OrdersController] });
  app = module.createNestApplication({ logger: false, forceCloseConnections: true });
  await app.listen(0, '127.0.0.1');
  [locks, orders, url] = [app.get(LockService), app.get(OrdersController), await app.getUrl()];
  await waitUntilStoreUp(locks);
}

async function shutDown() {
  await app.close();
  await redis.stop();
}

async function post(path: string, body = {}, role = 'admin') {
  const headers = { role, 'content-type': 'application/json' };
  const response = await fetch(`${url}/${path}`, { method: 'POST', headers, body: JSON.stringify(body) });
  return { status: response.status, body: await response.json() };
}

/** A response that shows neither key nor host. */
const failure = (status: number, message: string) => ({ status, body: { statusCode: status, message } });

describe('over HTTP', () => {
  beforeAll(boot);
  beforeEach(() => void (orders.feed = new Subject()));
  afterAll(shutDown);

  describe.each(['above', 'below'])('with @Locked %s the other decorators', (route) => {
    it('the route, status, pipe and key work', async () => {
      expect(await post(`${route}/007`)).toEqual({ status: 202, body: { id: 7, keys: ['secret:7'] } });
    });

    it('the guard sees the roles', async () => {
      expect((await post(`${route}/1`, {}, 'guest')).status).toBe(403);
    });

    it('a held key is a 409', async () => {
      const held = await locks.acquire('secret:2');
      expect(await post(`${route}/2`)).toEqual(failure(409, 'The resource is busy. Try again shortly.'));
      await held.release();
    });
  });

  it.each<[unknown]>([[undefined], [''], [{ $ne: null }], [['a']], [{ toString: 'a' }]])(
    'the id %j is a 500, and runs nothing',
    async (id) => {
      expect(await post('body', { id })).toEqual(failure(500, 'Internal server error'));
      expect(orders.runs).toBe(0);
    },
  );

  it('a lost lock is a 500', async () => {
    const response = post('lost');
    await waitUntil(() => redis.client.del('lock:secret:lost'));
    expect(await response).toEqual(failure(500, 'Internal server error'));
  });

  it('wait: 0 always gets a free key, even one that was just released', async () => {
    for (let call = 0; call < 200; call++) expect((await orders.above(3)).id).toBe(3);
  });

  it('an unannotated Observable reaches an interceptor and the client as its values', async () => {
    const response = fetch(`${url}/unannotated`);
    await waitUntil(() => orders.feed.observed);
    orders.feed.next({ data: 'only' });
    expect(await isHeld(locks, 'feed')).toBe(true);
    orders.feed.complete();
    expect(await (await response).json()).toEqual({ last: { data: 'only' } });
  });

  it('server-sent events flow under the lock until the stream ends', async () => {
    const response = fetch(`${url}/feed`);
    await waitUntil(() => orders.feed.observed);
    orders.feed.next({ data: 'first' });
    const text = (await response).text();
    expect(await isHeld(locks, 'feed')).toBe(true);
    expect((await fetch(`${url}/unannotated`)).status).toBe(409);

    orders.feed.next({ data: 'second' });
    orders.feed.complete();
    expect(await text).toMatch(/data: first[^]*data: second/);
    expect(await isHeld(locks, 'feed')).toBe(false);
  });
});

describe('when the store stops', () => {
  beforeEach(boot);
  afterEach(shutDown);

  it('the error is not that of a held key, and skip does not swallow it', async () => {
    const held = await locks.acquire('secret:1');
    await expect(orders.above(1)).rejects.toBeInstanceOf(LockBusyError);
    expect(await orders.skipping(1)).toBeUndefined();
    await held.release();

    await redis.kill();
    const [thrown, skipped, response] = await Promise.all([
      orders.above(1).catch((error) => error),
      orders.skipping(2).catch((error) => error),
      post('above/3'),
    ]);
    expect(thrown).toBeInstanceOf(LockStoreError);
    expect(skipped).toBeInstanceOf(LockStoreError);
    expect(response).toEqual(failure(503, 'Service Unavailable'));
    expect(orders.runs).toBe(0);
  });

  it("the caller gets the body's own error, long before the lease ends", async () => {
    const error = new NotFoundException();
    const killed = createGate();
    const call = orders.failing(async () => {
      await redis.kill();
      killed.open();
      throw error;
    });
    await killed.opened;
    const started = performance.now();
    await expect(call).rejects.toBe(error);
    expect(performance.now() - started).toBeLessThan(10_000);
  });
});
