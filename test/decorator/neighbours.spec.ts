import type { TransactionalAdapter, TransactionHost as Host } from '@nestjs-cls/transactional';
import { Inject, Injectable } from '@nestjs/common';
import { Cron, Interval, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { Locked, OnLeader } from 'nestjs-locked';
import { setTimeout as sleep } from 'node:timers/promises';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { keys, startApp } from './apps.js';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { ClsModule, ClsService } from 'nestjs-cls';

let redis: Awaited<ReturnType<typeof startRedis>>;
beforeAll(async () => (redis = await startRedis()));
afterAll(() => redis.stop());

type Row = { stock: number };

/** Transactions on one row: each works on a copy, and its commit takes 200 ms. */
function slowCommits(row: Row): TransactionalAdapter<Row, Row, object> {
  return {
    connection: row,
    optionsFactory: () => ({
      getFallbackInstance: () => row,
      async wrapWithTransaction(_options, work, setTransaction) {
        const copy = { ...row };
        setTransaction(copy);
        const result = await work();
        await sleep(200);
        Object.assign(row, copy);
        return result;
      },
    }),
  };
}

@Injectable()
class Shop {
  constructor(@Inject(TransactionHost) private readonly host: Host<ReturnType<typeof slowCommits>>) {}

  @Locked('item:<id>')
  @Transactional()
  async buy(_buyer: string, id: string) {
    return this.sell(id);
  }

  @Transactional()
  @Locked('item:<id>')
  async buyInWrongOrder(_buyer: string, id: string) {
    return this.sell(id);
  }

  private sell(id: string) {
    expect(keys()).toEqual([`item:${id}`]);
    if (this.host.tx.stock === 0) return false;
    this.host.tx.stock--;
    return true;
  }
}

describe('with @Transactional, one item and two buyers', () => {
  async function sales(method: 'buy' | 'buyInWrongOrder') {
    const plugins = [new ClsPluginTransactional({ adapter: slowCommits({ stock: 1 }) })];
    const { app } = await startApp(
      { imports: [ClsModule.forRoot({ plugins })], providers: [Shop] },
      { redis: redis.url },
    );
    const sold = await Promise.all(['ann', 'bob'].map((buyer) => app.get(Shop)[method](buyer, '1')));
    return sold.filter(Boolean).length;
  }

  it('@Locked above it makes one sale', async () => {
    expect(await sales('buy')).toBe(1);
  });

  it('@Locked below it nests as written, and so makes two', async () => {
    expect(await sales('buyInWrongOrder')).toBe(2);
  });
});

it('each waiter runs in the async context of its own caller', async () => {
  @Injectable()
  class Tenants {
    constructor(@Inject(ClsService) readonly cls: InstanceType<typeof ClsService>) {}

    @Locked('tenants')
    async current() {
      await sleep(1);
      return this.cls.get('tenant');
    }
  }
  const { app } = await startApp({ imports: [ClsModule.forRoot()], providers: [Tenants] }, { redis: redis.url });
  const tenants = app.get(Tenants);
  const calls = [1, 2, 3].map((tenant) => tenants.cls.runWith({ tenant } as never, () => tenants.current()));
  expect(await Promise.all(calls)).toEqual([1, 2, 3]);
});

it('onModuleInit, crons and intervals lock with no middleware, above and below', async () => {
  const seen = new Set<string>();
  const note = () => void seen.add(keys()[0]);

  @Injectable()
  class Jobs {
    @Locked('init') async onModuleInit() {
      note();
    }
    @Locked('above') @Cron('* * * * * *', { name: 'above' }) async above() {
      note();
    }
    @Cron('* * * * * *', { name: 'below' }) @Locked('below', { onBusy: 'skip' }) async below() {
      note();
    }
    @OnLeader('above') @Interval(20) async leaderAbove() {
      note();
    }
    @Interval(20) @OnLeader('below') async leaderBelow() {
      note();
    }
  }
  const { app } = await startApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] }, { redis: redis.url });
  expect([...app.get(SchedulerRegistry).getCronJobs().keys()]).toEqual(['above', 'below']);
  await waitUntil(() => seen.size === 5);
  expect([...seen].sort()).toEqual(['above', 'below', 'init', 'leader:above', 'leader:below']);
});
