import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { registerCleanup, isHeld, startApp, createArray } from './apps.js';

const redis = await startRedis();
afterAll(() => redis.stop());

function startWorker(role: string) {
  const script = fileURLToPath(new URL('worker.ts', import.meta.url));
  const env = { ...process.env, TSX_TSCONFIG_PATH: fileURLToPath(new URL('../tsconfig.json', import.meta.url)) };
  const child = killOnExit(fork(script, [role, redis.url], { env, execArgv: ['--import', 'tsx'] }));
  const reports: { type: string; value?: unknown }[] = [];
  child.on('message', (report) => reports.push(report as (typeof reports)[number]));
  registerCleanup(() => child.kill('SIGKILL'));
  const all = (type: string) => reports.filter((report) => report.type === type).map(({ value }) => value);
  return {
    child,
    all,
    exit: once(child, 'close'),
    said: (type: string) => waitUntil(() => all(type).length > 0, 50_000),
  };
}

it("tells a holder that was paused past its ttl, and leaves its successor's key alone", async () => {
  const { locks } = await startApp({ redis: redis.url });
  const sleeper = startWorker('sleeper');
  await sleeper.said('inside');
  await using successor = await locks.acquire('paused');
  const owner = await redis.client.get('lock:paused');

  sleeper.child.kill('SIGCONT');
  expect(await sleeper.exit).toEqual([0, null]);
  expect([sleeper.all('aborted'), sleeper.all('outcome')]).toEqual([[true], [expect.stringMatching(/^LockLostError/)]]);
  expect(await redis.client.get('lock:paused')).toBe(owner);
  expect(await redis.client.pttl('lock:paused')).toBeGreaterThan(1_000);
  successor.assertHeld();
});

it('finishes a body under renewal after SIGTERM, then releases, and leaves a borrowed client open', async () => {
  const { locks } = await startApp({ redis: redis.url });
  const worker = startWorker('terminated');
  await worker.said('inside');
  worker.child.kill('SIGTERM');

  expect(await locks.withLock('terminated', () => redis.client.get('written'))).toBe('under the lock');
  await worker.exit;
  expect([worker.all('outcome'), worker.all('client')]).toEqual([['OK'], ['PONG']]);
});

it('lets the process exit by itself after an overdue shutdown, with the lock left to expire', async () => {
  const { locks } = await startApp({ redis: redis.url });
  const worker = startWorker('overdue');
  expect(await worker.exit).toEqual([0, null]);
  expect(worker.all('outcome')).toEqual([expect.stringMatching(/^LockStoreError: The app is closing/)]);
  expect(await isHeld(locks, 'overdue')).toBe(true);
});

it('runs scheduled jobs on one of three processes, and on a successor when that one is killed or stopped', async () => {
  const workers = createArray(3, () => startWorker('scheduler'));
  await Promise.all(workers.map((worker) => worker.said('ready')));
  let lastToken = 0;
  for (const signal of ['SIGKILL', 'SIGTERM', 'SIGTERM'] as const) {
    const leader = await waitUntil(() =>
      workers.find((worker) => worker.all('tick').length && worker.all('run').length),
    );
    workers.splice(workers.indexOf(leader), 1);
    expect(workers.flatMap((follower) => [...follower.all('run'), ...follower.all('tick')])).toEqual([]);
    expect(leader.all('run')[0]).toBeGreaterThan(lastToken);
    lastToken = leader.all('run').at(-1) as number;
    leader.child.kill(signal);
    await leader.exit;
  }
  expect(await redis.client.exists('lock:leader:jobs')).toBe(0);
});
