// How one round of each kind of scenario is measured.
import { setTimeout as sleep } from 'node:timers/promises';
import type { WorkerPool } from './worker-pool.js';
import type { Job, Load } from './job.js';
import type { Column, Metrics } from './report/columns.js';
import type { ServerDeployment } from './deployments.js';
import { computeMeanGapMs, createPercentileFunction, sum } from './statistics.js';
import type { Report } from './worker/recorder.js';

/** An implementation whose processes are running. `clientPool` sends the HTTP requests, if there are any. */
export interface BenchmarkSubject {
  deployment: ServerDeployment;
  job: Job;
  workerPool: WorkerPool;
  clientPool?: WorkerPool;
}

export interface Round {
  /** 0 is the warm-up. */
  number: number;
  seconds: number;
  size: number;
}

export interface Measurement {
  measure: (subject: BenchmarkSubject, round: Round) => Promise<Metrics>;
  /** The `Load` fields that this measurement requires. */
  load: Partial<Load>;
  /** Overrides for the warm-up round. */
  warmUp?: Partial<Round>;
  columns: Column[];
}

type CounterName = 'calls' | 'callsBeforeDeadline' | 'failures' | 'increments' | 'exclusionViolations';

const sumCounter = (reports: Report[], count: CounterName): number => sum(reports.map((report) => report[count]));

/** Running totals of the requests to the lock servers, and of their CPU. */
async function readUsage({ deployment, workerPool }: BenchmarkSubject): Promise<{ requests: number; cpu: number }> {
  return {
    requests: (await deployment.requests?.()) ?? sum(await workerPool.broadcast('getRequestCount')),
    cpu: await deployment.cpu(),
  };
}

function assertNoFailures(reports: Report[]): void {
  const failure = reports.find(({ failures }) => failures > 0)?.firstFailure;
  if (failure) throw new Error(`${sumCounter(reports, 'failures')} calls failed, the first with ${failure}`);
}

/** Throws if concurrent holders lost an increment or observed each other. */
async function assertMutualExclusion({ data: { client } }: ServerDeployment, reports: Report[]): Promise<void> {
  const keys = await client.keys('count:*');
  const counts = await Promise.all(keys.map((key) => client.get(key)));
  if (keys.length > 0) await client.del(keys);
  const [counted, expected] = [sum(counts.map(Number)), sumCounter(reports, 'increments')];
  if (counted !== expected) throw new Error(`The counter shows ${counted} after ${expected} increments.`);
  if (sumCounter(reports, 'exclusionViolations') > 0)
    throw new Error(`${sumCounter(reports, 'exclusionViolations')} bodies observed a concurrent holder.`);
}

async function measureTraffic(subject: BenchmarkSubject, { seconds, number }: Round): Promise<Metrics> {
  const { deployment, job, workerPool, clientPool = workerPool } = subject;
  const before = await readUsage(subject);
  const reports = await clientPool.broadcast('runTraffic', seconds, number);
  const after = await readUsage(subject);
  await assertMutualExclusion(deployment, reports);
  assertNoFailures(reports);

  const calls = sumCounter(reports, 'calls');
  const bodies = sum(reports.map(({ waits }) => waits.length));
  if (bodies !== calls) throw new Error(`${bodies} bodies ran in ${calls} calls.`);
  const getWaitPercentile = createPercentileFunction(reports.map(({ waits }) => waits));
  // Excluding the last calls penalizes a slow implementation, and timing them a polling one. Use the higher rate.
  const overrunMs = Math.max(...reports.map((report) => report.overrunMs)) / 1_000;
  const rate = Math.max(sumCounter(reports, 'callsBeforeDeadline') / seconds, calls / (seconds + overrunMs));
  const spans = reports.flatMap((report) => report.spans);
  return {
    rate,
    gap: spans.length > 0 ? computeMeanGapMs(spans, seconds * 1_000) : undefined,
    p50: getWaitPercentile(0.5),
    p99: getWaitPercentile(0.99),
    longest: getWaitPercentile(1),
    requests: (after.requests - before.requests) / calls,
    serverCpu: (after.cpu - before.cpu) / calls,
    clientCpu: sum(reports.map(({ cpu }) => cpu)) / calls,
    timeEach: 1e6 / rate / job.keysPerCall,
  };
}

async function measureHeldLocks(subject: BenchmarkSubject, { seconds, size }: Round): Promise<Metrics> {
  const { deployment, workerPool, job } = subject;
  const start = await readUsage(subject);
  const [acquireReport] = await workerPool.broadcast('acquireAll', size);
  const holding = await readUsage(subject);
  const [idle] = await workerPool.broadcast('measureEventLoopDelay', seconds);
  const afterHolding = await readUsage(subject);
  // An implementation may keep several Redis keys for a lock.
  const ids = (await deployment.data.client.keys('*job:*')).map((key) => /job:[\d-]+/.exec(key)?.[0]);
  const missing = job.contender === 'no-lock' ? 0 : size - new Set(ids).size;
  const [releaseReport] = await workerPool.broadcast('releaseAll');
  return {
    allRequests: (await readUsage(subject)).requests - start.requests,
    renewalRequests: afterHolding.requests - holding.requests,
    heapEach: acquireReport.heapBytes / size,
    lost: Math.max(missing, sumCounter([acquireReport, idle, releaseReport], 'failures')),
    stall: idle.stall,
    holdingCpu: (afterHolding.cpu - holding.cpu) / 1_000,
    timeEach: ((acquireReport.ms + releaseReport.ms) * 1_000) / size,
  };
}

/** The first process leads, and the second follows. */
async function measureFollower({ workerPool }: BenchmarkSubject, { seconds }: Round): Promise<Metrics> {
  const [, before] = await workerPool.broadcast('getRequestCount');
  await sleep(seconds * 1_000);
  const [, after] = await workerPool.broadcast('getRequestCount');
  return { requestRate: (after - before) / seconds };
}

/** Creates a measurement that sends one command to one process. */
function createCommandMeasurement(command: 'runQueue' | 'runChurn'): Measurement['measure'] {
  return async ({ workerPool }, { size }) => {
    const [report] = await workerPool.broadcast(command, size);
    assertNoFailures([report]);
    return {
      timeEach: (report.ms * 1_000) / size,
      heapEach: report.heapBytes / size,
      heapGrowth: report.heapBytes / 1_000,
    };
  };
}

const ALL = {
  traffic: {
    measure: measureTraffic,
    load: { timed: true },
    columns: ['rate', 'p50', 'p99', 'longest', 'requests', 'serverCpu', 'clientCpu'],
  },
  held: {
    measure: measureHeldLocks,
    load: { body: 'gated', needsRenewal: true },
    warmUp: { seconds: 0.05, size: 2_000 },
    columns: ['allRequests', 'renewalRequests', 'heapEach', 'lost', 'stall', 'holdingCpu', 'timeEach'],
  },
  following: {
    measure: measureFollower,
    load: { processes: 2, usesLeaderElection: true, timed: true },
    columns: ['requestRate'],
  },
  queue: {
    measure: createCommandMeasurement('runQueue'),
    load: { body: 'gated' },
    warmUp: { size: 10_000 },
    columns: ['timeEach', 'heapEach'],
  },
  churn: {
    measure: createCommandMeasurement('runChurn'),
    load: {},
    warmUp: { size: 50_000 },
    columns: ['timeEach', 'heapGrowth'],
  },
} satisfies Record<string, Measurement>;

export type MeasurementName = keyof typeof ALL;

export const MEASUREMENTS: Record<MeasurementName, Measurement> = ALL;
