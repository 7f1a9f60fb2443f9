// An app in a process of its own: node worker.ts ROLE REDIS_URL. It reports what happens to the test that forked it.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, Module, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, Interval, ScheduleModule } from '@nestjs/schedule';
import { Redis } from 'ioredis';
import { currentLock, LockModule, type LockModuleOptions, LockService, OnLeader } from 'nestjs-locked';

const [role, url] = process.argv.slice(2);
const report = (type: string, value?: unknown) => new Promise((sent) => process.send!({ type, value }, sent));
const reportOutcome = (call: Promise<unknown>) => call.catch(String).then((outcome) => report('outcome', outcome));

async function boot(options: LockModuleOptions, providers: Provider[] = []) {
  @Module({ imports: [LockModule.forRoot({ ...options, transactions: false }), ScheduleModule.forRoot()], providers })
  class WorkerModule {}
  const app = await NestFactory.createApplicationContext(WorkerModule, { logger: false });
  return { app: app.enableShutdownHooks(), locks: app.get(LockService) };
}

const roles: Record<string, () => Promise<unknown>> = {
  /** Freezes inside its section until it gets SIGCONT. */
  async sleeper() {
    const { app, locks } = await boot({ redis: url, ttl: 1_000, storeTimeout: 10_000 });
    const section = locks.withLock('paused', async ({ signal }) => {
      await report('inside');
      process.kill(process.pid, 'SIGSTOP');
      await sleep(50);
      await report('aborted', signal.aborted);
    });
    await reportOutcome(section);
    await app.close();
  },

  /** Works for 2 s after SIGTERM, with a client of its own. */
  async terminated() {
    const redis = new Redis(url);
    const probe = { onApplicationShutdown: async () => report('client', await redis.ping()) };
    const { locks } = await boot({ redis, ttl: 1_500 }, [{ provide: 'probe', useValue: probe }]);
    const section = locks.withLock('terminated', async () => {
      await new Promise((resolve) => report('inside', void process.once('SIGTERM', resolve)));
      await sleep(2_000);
      return redis.set('written', 'under the lock');
    });
    await reportOutcome(section);
  },

  /** Closes while a section is stuck, a caller waits and a campaign runs. */
  async overdue() {
    const { app, locks } = await boot({ redis: url, ttl: 600_000, maxHold: 600_000, shutdownGrace: 100 });
    await new Promise((entered) => void locks.withLock('overdue', () => new Promise(entered)));
    locks.leadership('overdue').subscribe();
    const waiter = reportOutcome(locks.acquire('overdue', { wait: Infinity }));
    await app.close();
    await waiter;
  },

  async scheduler() {
    @Injectable()
    class Jobs {
      @Interval(50)
      @OnLeader('jobs', { ttl: 1_500 })
      async often() {
        await report('run', currentLock().fencingToken);
      }

      @OnLeader('jobs', { ttl: 1_500 })
      @Cron('* * * * * *')
      async everySecond() {
        await report('tick');
      }
    }
    await boot({ redis: url }, [Jobs]);
    await report('ready');
  },
};

await roles[role]();
