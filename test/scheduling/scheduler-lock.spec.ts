import { jest } from '@jest/globals';
import { Injectable, type Provider } from '@nestjs/common';
import { Cron, Interval, ScheduleModule, SchedulerRegistry, Timeout } from '@nestjs/schedule';
import { CronJob } from 'cron';
import { type LockEvent, type LockModuleOptions, MemoryLockStore, OnLeader, SchedulerLock } from 'nestjs-locked';
import pg from 'pg';
import { type CronJob as ObservedJob, findCronTick } from '../../lib/scheduling/cron-ticks.js';
import { findFreePort } from '../../tools/servers/ports.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { closeAfterTest, createGate, debugLines, errors, isHeld, registerCleanup, startApp } from '../support/apps.js';
import { getCurrentTick } from '../support/current-tick.js';

const start = (providers: Provider[], options: LockModuleOptions = { store: new MemoryLockStore() }) =>
  startApp(options, { imports: [ScheduleModule.forRoot()], providers });

function useFakeClock(time: string) {
  jest.useFakeTimers({ now: new Date(time), doNotFake: ['nextTick', 'setImmediate', 'queueMicrotask'] });
  registerCleanup(() => jest.useRealTimers());
}

describe('under a fake clock', () => {
  const ticks: string[] = [];
  const recordTick = () => void ticks.push(new Date(getCurrentTick()).toISOString());
  const startTwoApps = (provider: Provider, store = new MemoryLockStore()) =>
    Promise.all([0, 1].map(() => start([provider], { store })));
  beforeEach(() => void (ticks.length = 0));

  it('follows the time zone through both changes of daylight saving time', async () => {
    @Injectable()
    class Jobs {
      @SchedulerLock()
      @Cron('0 30 2 * * *', { timeZone: 'Europe/Berlin' })
      async run() {
        recordTick();
      }
    }
    const runTwoDays = async (time: string) => {
      jest.setSystemTime(new Date(time));
      const apps = await startTwoApps(Jobs);
      await jest.advanceTimersByTimeAsync(48 * 3_600_000);
      await Promise.all(apps.map(({ close }) => close()));
      return ticks.splice(0).map((tick) => tick.slice(5, 13));
    };
    useFakeClock('2027-01-01');
    expect(await runTwoDays('2027-03-27T12:00Z')).toEqual(['03-28T01', '03-29T00']);
    expect(await runTwoDays('2027-10-30T12:00Z')).toEqual([expect.stringMatching(/^10-31T0[01]$/), '11-01T01']);
  });

  it('runs a long interval at its multiples, until the app deletes it', async () => {
    @Injectable()
    class Jobs {
      @Interval('hourly', 3_600_000)
      @SchedulerLock()
      async run() {
        recordTick();
      }
    }
    useFakeClock('2027-01-01T00:58:00Z');
    const apps = await startTwoApps(Jobs);
    await jest.advanceTimersByTimeAsync(180_000);
    for (const { app } of apps) app.get(SchedulerRegistry).deleteInterval('hourly');
    await jest.advanceTimersByTimeAsync(3_600_000);
    expect(ticks).toEqual(['2027-01-01T01:00:00.000Z']);
  });

  it('skips a tick while the previous run lasts, and lets its key expire', async () => {
    const gate = createGate();
    @Injectable()
    class Jobs {
      @Cron('0 * * * * *')
      @SchedulerLock('slow')
      async run() {
        recordTick();
        await gate.opened;
      }
    }
    useFakeClock('2027-01-01T00:00:30Z');
    const apps = await startTwoApps(Jobs);
    const events: LockEvent[] = [];
    for (const { locks } of apps) locks.events$.subscribe((event) => events.push(event));
    await jest.advanceTimersByTimeAsync(100_000);
    gate.open();
    await jest.advanceTimersByTimeAsync(180_000);

    expect(ticks.map((tick) => tick.slice(14, 16))).toEqual(['01', '03', '04', '05']);
    expect(events.filter(({ type, name }) => type === 'busy' && name === 'slow')).toHaveLength(6);
    expect(debugLines).toContain('Skipped a run of "slow", because the previous one has not ended.');
    expect(debugLines).toContain(
      'The tick of "slow" at 2027-01-01T00:01:00.000Z is skipped, because another instance has it.',
    );
    expect(await isHeld(apps[0].locks, `scheduler-tick:slow:${Date.parse(ticks[0])}`)).toBe(false);
  });

  it.each([
    ['*/2 * * * * *', '2027-01-01T00:00:03.900Z', '2027-01-01T00:00:02.000Z'],
    ['0 0 * * * *', '2027-01-01T05:01:40.000Z', '2027-01-01T05:00:00.000Z'],
    ['0 0 * * * *', '2027-01-01T05:00:00.000Z', '2027-01-01T05:00:00.000Z'],
  ])('takes the tick of %s from the schedule, for a timer that fires at %s', (cronTime, now, tick) => {
    useFakeClock(now);
    const job = CronJob.from({ cronTime, onTick() {}, utcOffset: 0 });
    expect(findCronTick(job as unknown as ObservedJob, Date.now())).toBe(Date.parse(tick));
  });

  it('skips a tick whose timer fires after the keys of other instances may have expired', async () => {
    @Injectable()
    class Jobs {
      @Cron('0 0 * * * *')
      @SchedulerLock()
      async run() {
        recordTick();
      }
    }
    useFakeClock('2027-01-01T00:59:59Z');
    await start([Jobs]);
    jest.setSystemTime(new Date('2027-01-01T01:10:00Z'));
    await jest.advanceTimersByTimeAsync(2_000);
    expect([ticks, debugLines]).toEqual([[], [expect.stringContaining('fired too late')]]);
  });
});

@Injectable()
class Reports {
  runCount = 0;

  @Cron('0 0 0 1 1 *', { name: 'yearly' })
  @SchedulerLock()
  async send(gate?: Promise<void>): Promise<number | undefined> {
    await gate;
    return ++this.runCount;
  }
}

it('a direct call and fireOnTick are no ticks, and only exclude a run in progress', async () => {
  const { app } = await start([Reports]);
  const [reports, gate] = [app.get(Reports), createGate()];
  const first = reports.send(gate.opened);
  expect(await reports.send()).toBeUndefined();
  gate.open();
  expect([await first, await reports.send()]).toEqual([1, 2]);
  await app.get(SchedulerRegistry).getCronJob('yearly').fireOnTick();
  await waitUntil(() => reports.runCount === 3);
});

it('a tick that meets an outage is logged as an error', async () => {
  @Injectable()
  class Jobs {
    @Interval(50)
    @SchedulerLock('mail')
    async run() {}
  }
  await start([Jobs], { redis: `redis://127.0.0.1:${await findFreePort()}` });
  await waitUntil(() =>
    errors.some((line) => /The tick of "mail" at .* failed on this instance: The lock store failed/.test(line)),
  );
});

it('a direct call of a scheduled @OnLeader method does not make an app without a scheduler lead', async () => {
  @Injectable()
  class Jobs {
    @Interval(60_000)
    @OnLeader('jobs')
    async run(): Promise<string | undefined> {
      return 'ran';
    }
  }
  const { app, locks } = await startApp({ store: new MemoryLockStore() }, { providers: [Jobs] });
  expect([await app.get(Jobs).run(), await isHeld(locks, 'leader:jobs')]).toEqual([undefined, false]);
});

describe('start-up fails for', () => {
  it('a method without a schedule', async () => {
    @Injectable()
    class Jobs {
      @Timeout(60_000)
      @SchedulerLock()
      async run() {}
    }
    await expect(start([Jobs])).rejects.toThrow('@SchedulerLock on Jobs.run: the method has no schedule');
  });

  it('two jobs with one name', async () => {
    @Injectable()
    class Jobs {
      @Interval(60_000)
      @SchedulerLock('Reports.send')
      async run() {}
    }
    await expect(start([Reports, Jobs])).rejects.toThrow(
      /Jobs\.run and .*Reports\.send both have the name "Reports\.send"/,
    );
  });
});

it('an outbox publishes each row once, although a run lasts several intervals', async () => {
  const server = closeAfterTest(await startPostgres());
  await server.query('CREATE TABLE outbox AS SELECT generate_series(1, 50) AS id');
  const published: number[] = [];

  class Broker {
    async publish(id: number) {
      published.push(id);
      await server.query('SELECT 1');
    }
  }

  @Injectable()
  class Outbox {
    constructor(
      private readonly db: pg.Pool,
      private readonly broker: Broker,
    ) {}

    @Interval(100)
    @SchedulerLock()
    async drain() {
      const { rows } = await this.db.query('SELECT id FROM outbox ORDER BY id LIMIT 100');
      for (const { id } of rows) {
        await this.broker.publish(id);
        await this.db.query('DELETE FROM outbox WHERE id = $1', [id]);
      }
    }
  }

  const pool = new pg.Pool({ connectionString: server.url });
  registerCleanup(() => pool.end());
  const options = { store: new MemoryLockStore(), shutdownGrace: 10_000 };
  await Promise.all(
    [0, 1, 2].map(() => start([{ provide: Outbox, useValue: new Outbox(pool, new Broker()) }], options)),
  );
  await waitUntil(async () => (await server.query('SELECT FROM outbox')).length === 0);
  expect(published).toEqual(Array.from({ length: 50 }, (_, index) => index + 1));
});
