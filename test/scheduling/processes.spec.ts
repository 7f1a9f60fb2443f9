import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bundleProgram } from '../support/bundle.js';
import { type Scenario, scenario } from '../support/scenario.js';
import type { PodConfig, PodMessage } from './pod.main.js';

let program: string;
let redis: RedisServer;

beforeAll(async () => {
  [program, redis] = await Promise.all([bundleProgram(new URL('pod.main.ts', import.meta.url)), startRedis()]);
});
afterAll(() => redis.stop());

/** Processes that run one job, and the ticks that they have reported. */
class Fleet {
  readonly ticks = { ran: [] as number[], skipped: [] as number[], overlapped: [] as number[] };
  private readonly prefix = `${randomUUID()}:`;

  constructor(
    private readonly test: Scenario,
    private readonly defaults: Partial<PodConfig> = {},
  ) {}

  async startPod(overrides: Partial<PodConfig> = {}) {
    const defaults = { schedule: 'cron', decorator: '@SchedulerLock', hasScheduleModule: true, clockOffsetMs: 0 };
    const config = { redis: redis.url, prefix: this.prefix, ...defaults, ...this.defaults, ...overrides };
    const child = killOnExit(fork(program, [JSON.stringify(config)], { execArgv: [] }));
    const exited = once(child, 'exit');
    const pod = {
      runCount: 0,
      isReady: false,
      stop: (signal: NodeJS.Signals = 'SIGKILL') => (child.kill(signal), exited),
    };
    child.on('message', (message: PodMessage) => {
      if (message.type === 'ready') pod.isReady = true;
      else this.ticks[message.type].push(message.tick);
      if (message.type === 'ran') pod.runCount++;
    });
    this.test.use(pod);
    await waitUntil(() => pod.isReady, 40_000);
    return pod;
  }

  async waitForTicks(type: keyof Fleet['ticks'], count: number) {
    const expectedCount = this.ticks[type].length + count;
    await waitUntil(() => this.ticks[type].length >= expectedCount);
  }

  /** Every tick that an instance has left to another is taken by exactly one. */
  async expectEachTickOnce() {
    const skipped = [...this.ticks.skipped];
    const getTaken = () => [...this.ticks.ran, ...this.ticks.overlapped];
    await waitUntil(() => skipped.every((tick) => getTaken().includes(tick)));
    expect(getTaken()).toEqual([...new Set(getTaken())]);
  }
}

scenario('a cron runs once a tick on instances whose clocks differ, through a deploy', async (test) => {
  const fleet = new Fleet(test);
  const [first] = await Promise.all([0, -2_400, -59_000].map((clockOffsetMs) => fleet.startPod({ clockOffsetMs })));
  await fleet.waitForTicks('skipped', 3);
  await first.stop('SIGTERM');
  const next = await fleet.startPod({ clockOffsetMs: 300 });
  await waitUntil(() => next.runCount >= 2);
  await fleet.waitForTicks('skipped', 2);
  await fleet.expectEachTickOnce();
});

scenario('a cron goes on at once after a crash between two ticks', async (test) => {
  const fleet = new Fleet(test, { prefix: 'crash:' });
  const first = await fleet.startPod();
  const survivor = await fleet.startPod({ clockOffsetMs: -400 });
  await fleet.waitForTicks('skipped', 2);
  await waitUntil(
    async () =>
      fleet.ticks.skipped.includes(fleet.ticks.ran.at(-1)!) && !(await redis.client.exists('crash:scheduler:Jobs.run')),
  );
  await first.stop();
  const runCount = survivor.runCount;
  await waitUntil(() => survivor.runCount >= runCount + 3);
  await fleet.expectEachTickOnce();
});

scenario('an interval runs once for each multiple on instances that started apart', async (test) => {
  const fleet = new Fleet(test, { schedule: 'interval' });
  for (const clockOffsetMs of [0, -150, -300]) await fleet.startPod({ clockOffsetMs });
  await fleet.waitForTicks('ran', 10);
  await fleet.expectEachTickOnce();
  expect(fleet.ticks.ran.filter((tick) => tick % 500 !== 0)).toEqual([]);
  expect(fleet.ticks.skipped.length).toBeGreaterThan(0);
});

for (const [name, loseData] of Object.entries({
  FLUSHDB: (server: RedisServer) => server.client.flushdb(),
  'a restart': (server: RedisServer) => server.restart(),
})) {
  scenario(`${name} between the ticks of two instances repeats none`, async (test) => {
    const server = test.use(await startRedis());
    const fleet = new Fleet(test, { redis: server.url });
    await Promise.all([fleet.startPod(), fleet.startPod({ clockOffsetMs: -4_000 })]);
    await fleet.waitForTicks('skipped', 1);
    const lastTick = Math.max(...fleet.ticks.ran);
    await loseData(server);
    await waitUntil(() => fleet.ticks.skipped.some((tick) => tick > lastTick));
    await fleet.expectEachTickOnce();
  });
}

for (const [name, overrides] of Object.entries<Partial<PodConfig>>({
  'has no ScheduleModule': { hasScheduleModule: false },
  'has the cron disabled': { schedule: 'disabled cron' },
})) {
  scenario(`with @OnLeader, a first instance that ${name} does not lead`, async (test) => {
    const fleet = new Fleet(test, { decorator: '@OnLeader' });
    const first = await fleet.startPod(overrides);
    await fleet.startPod();
    await fleet.waitForTicks('ran', 2);
    expect(first.runCount).toBe(0);
  });
}

scenario('with @OnLeader, a successor whose clock lags repeats no tick', async (test) => {
  const fleet = new Fleet(test, { decorator: '@OnLeader' });
  const leader = await fleet.startPod();
  await fleet.waitForTicks('ran', 1);
  const successor = await fleet.startPod({ clockOffsetMs: -3_500 });
  await fleet.waitForTicks('ran', 4);
  await leader.stop('SIGTERM');
  await waitUntil(() => successor.runCount > 0);
  await fleet.expectEachTickOnce();
  expect(fleet.ticks.skipped.length).toBeGreaterThan(0);
});
