import { once } from 'node:events';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, Injectable, type ModuleMetadata, Param } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { Args, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import * as Sentry from '@sentry/nestjs';
import { SentryGlobalFilter } from '@sentry/nestjs/setup';
import { LockModule, LockService } from 'nestjs-locked';
import { firstValueFrom } from 'rxjs';
import { WebSocket } from 'ws';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { compileModule, errors, closeAfterTest, getLockService, logs } from '../support/apps.js';
import { revokeLock } from '../transactions/cases.js';

const KEY = 'wallet:ada@example.com';
const FAILURES = ['busy', 'lost', 'usage', 'store'] as const;

type Failure = (typeof FAILURES)[number];

let redis: RedisServer;

beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

@Injectable()
class Failures {
  constructor(private readonly locks: LockService) {}

  async busy() {
    const held = await this.locks.acquire(KEY);
    await this.locks.acquire(KEY, { wait: 0 }).finally(() => held.release());
  }

  lost() {
    return this.locks.withLock(KEY, (lock) => revokeLock(this.locks, lock), { ttl: 900 });
  }

  usage() {
    return this.locks.withLock(KEY, () => this.locks.withLock(KEY, async () => {}), { mode: 'shared' });
  }

  async store() {
    await redis.kill();
    await this.locks.acquire(KEY, { wait: 0 }).finally(() => redis.restart());
  }
}

@Resolver()
@Controller()
@WebSocketGateway()
class Endpoints {
  constructor(private readonly failures: Failures) {}

  @Get(':failure')
  http(@Param('failure') failure: Failure) {
    return this.failures[failure]();
  }

  @Query(() => Boolean, { nullable: true })
  graphql(@Args('failure', { type: () => String }) failure: Failure) {
    return this.failures[failure]();
  }

  @SubscribeMessage('fail')
  webSocket(@MessageBody() failure: Failure) {
    return this.failures[failure]();
  }

  @MessagePattern('fail')
  rpc(@Payload() failure: Failure) {
    return this.failures[failure]();
  }
}

async function serve({ imports = [], providers = [] }: ModuleMetadata = {}) {
  const module = await compileModule({
    imports: [...imports, LockModule.forRoot({ redis: redis.url })],
    controllers: [Endpoints],
    providers: [...providers, Failures, Endpoints],
  });
  const app = closeAfterTest(module.createNestApplication());
  await app.useWebSocketAdapter(new WsAdapter(app)).listen(0, HOST);
  await getLockService(app);
  return { app, url: await app.getUrl() };
}

/** Fails in every way, and checks what the client is told. */
async function expectNoSecrets(call: (failure: Failure) => Promise<unknown>, expected: RegExp) {
  for (const failure of FAILURES) {
    const answer = JSON.stringify(await call(failure));
    expect(answer).toMatch(expected);
    for (const secret of ['ada@example.com', HOST, `${redis.port}`]) expect(answer).not.toContain(secret);
  }
}

describe('no key or host reaches a client', () => {
  it('of GraphQL in production', async () => {
    const { NODE_ENV } = process.env;
    process.env.NODE_ENV = 'production';
    const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true })];
    const { url } = await serve({ imports }).finally(() => (process.env.NODE_ENV = NODE_ENV));

    await expectNoSecrets(async (failure) => {
      const body = JSON.stringify({ query: `{ graphql(failure: "${failure}") }` });
      const headers = { 'content-type': 'application/json' };
      return (await fetch(`${url}/graphql`, { method: 'POST', headers, body })).json();
    }, /"errors":.*"path":\["graphql"\]/);
  });

  it('of a WebSocket gateway', async () => {
    const socket = closeAfterTest(new WebSocket((await serve()).url));
    await once(socket, 'open');

    await expectNoSecrets(async (data) => {
      socket.send(JSON.stringify({ event: 'fail', data }));
      return String((await once(socket, 'message'))[0]);
    }, /exception/);
  });

  it('of a microservice', async () => {
    const tcp = { transport: Transport.TCP, options: { host: HOST, port: await findFreePort() } } as const;
    await (await serve()).app.connectMicroservice(tcp).listen();
    const client = ClientProxyFactory.create(tcp);
    closeAfterTest({ close: async () => client.close() });

    await expectNoSecrets((failure) => firstValueFrom(client.send('fail', failure)).catch((error) => error), /error/);
  });
});

it("a lost lock and a usage error reach Sentry's stock filter and Nest's log, and 409 and 503 stay", async () => {
  const reported: (string | undefined)[] = [];
  Sentry.init({
    defaultIntegrations: false,
    enableRuntimeChannelInjection: false,
    dsn: `http://key@${HOST}/1`,
    // Keeps the events in memory: nothing is sent.
    transport: () => ({
      async send([, items]) {
        for (const [{ type }, event] of items) {
          if (type === 'event') reported.push((event as Sentry.Event).exception?.values?.at(-1)?.type);
        }
        return {};
      },
      flush: async () => true,
    }),
  });
  closeAfterTest({ close: () => Sentry.close() });
  const { url } = await serve({ providers: [{ provide: APP_FILTER, useClass: SentryGlobalFilter }] });

  const statuses = [];
  for (const failure of FAILURES) statuses.push((await fetch(`${url}/${failure}`)).status);
  await Sentry.flush();

  expect(statuses).toEqual([409, 500, 500, 503]);
  expect(reported).toEqual(['LockLostError', 'LockUsageError']);
  const thrown = errors.filter((entry: unknown) => entry instanceof Error) as unknown as Error[];
  expect(thrown.map(({ name, stack }) => [name, stack?.includes(KEY)])).toEqual(reported.map((name) => [name, true]));
  expect(logs.join()).toContain(KEY);
});
