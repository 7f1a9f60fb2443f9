// Runs one scenario: starts its servers and all worker processes, and interleaves the implementations' rounds.
import { stopAll } from '../tools/servers/server-process.js';
import { type ImplementationName, IMPLEMENTATIONS } from './implementations/index.js';
import { WorkerPool } from './worker-pool.js';
import { LatencyProxy } from './latency-proxy.js';
import type { Job } from './job.js';
import type { Row } from './results.js';
import type { Scenario } from './scenario.js';
import { type Round, MEASUREMENTS, type BenchmarkSubject } from './measurements.js';
import { type ServerDeployment, DEPLOYMENTS } from './deployments.js';

/** One implementation at one size: a row of the result. After a failure, it runs no more and reports the error. */
class BenchmarkCase implements BenchmarkSubject {
  readonly deployment: ServerDeployment;
  readonly row: Row;
  readonly job: Job;
  readonly workerPool: WorkerPool;
  readonly clientPool?: WorkerPool;

  constructor(scenario: Scenario, deployment: ServerDeployment, contender: ImplementationName, size: number) {
    const { load, measurement, sizeParameter, seconds } = scenario;
    this.deployment = deployment;
    this.row = { contender, size, rounds: [] };
    this.job = {
      ...load,
      ...MEASUREMENTS[measurement].load,
      ...deployment.address,
      dataUrl: deployment.data.url,
      contender,
      index: 0,
    };
    if (sizeParameter) this.job[sizeParameter] = size;
    // Sequential bodies are the upper bound on the throughput of a lock on one key.
    if (contender === 'no-lock' && load.keys === 'one') Object.assign(this.job, { processes: 1, apps: 1, callers: 1 });
    this.workerPool = new WorkerPool(seconds);
    if (load.http) this.clientPool = new WorkerPool(seconds);
  }

  async open(): Promise<void> {
    const { job, workerPool, clientPool } = this;
    if (clientPool) {
      await workerPool.open([{ ...job, timed: false }]);
      const [port] = await workerPool.broadcast('serve');
      return clientPool.open([{ ...job, port }]);
    }
    return workerPool.open(
      Array.from({ length: job.processes }, (_, index) => ({ ...job, ...job.roles?.[index], index })),
    );
  }

  async runStep(step: (benchmarkCase: BenchmarkCase) => Promise<unknown>): Promise<void> {
    if (this.row.error) return;
    try {
      await step(this);
    } catch (error) {
      this.row.error = (error as Error).message;
      await this.stop();
    }
  }

  async stop(): Promise<void> {
    await this.clientPool?.stop();
    await this.workerPool.stop();
  }
}

export interface RunOptions {
  implementations: ImplementationName[];
  /** The path prefix of the CPU profiles of our processes. */
  profilePathPrefix?: string;
}

/** Returns the metrics of every round of every implementation, and the server's version. */
export async function runScenario(
  scenario: Scenario,
  { implementations, profilePathPrefix }: RunOptions,
): Promise<{ server: string; rows: Row[] }> {
  const deployment = await DEPLOYMENTS[scenario.deployment]();
  const latencyProxy = scenario.latencyMs ? new LatencyProxy(scenario.latencyMs) : undefined;
  if (latencyProxy) deployment.address.urls = [await latencyProxy.open(deployment.address.urls[0])];
  const cases = implementations.flatMap((name) =>
    scenario.sizes.map((size) => new BenchmarkCase(scenario, deployment, name, size)),
  );
  try {
    await Promise.all(cases.map((benchmarkCase) => benchmarkCase.runStep(() => benchmarkCase.open())));
    await runRounds(scenario, cases, profilePathPrefix);
  } finally {
    await stopAll(cases);
    await latencyProxy?.stop();
    await stopAll(deployment.servers);
  }
  return { server: deployment.version, rows: cases.map(({ row }) => row) };
}

async function runRounds(
  { measurement, rounds, seconds, warmUpSeconds }: Scenario,
  cases: BenchmarkCase[],
  profilePathPrefix?: string,
): Promise<void> {
  const { measure } = MEASUREMENTS[measurement];
  const createRound = ({ row }: BenchmarkCase, number: number): Round => ({ number, seconds, size: row.size });
  const profiled = cases.filter(({ job }) => profilePathPrefix && IMPLEMENTATIONS[job.contender].role === 'ours');

  await runSequentially(cases, (benchmarkCase) =>
    measure(benchmarkCase, {
      ...createRound(benchmarkCase, 0),
      seconds: warmUpSeconds,
      ...MEASUREMENTS[measurement].warmUp,
    }),
  );
  await runSequentially(profiled, ({ workerPool }) => workerPool.broadcast('startProfile'));
  for (let number = 1; number <= rounds; number++) {
    // Rotates the order in each round, so that no implementation always runs first or last.
    const first = Math.floor(((number - 1) * cases.length) / rounds);
    const order = [...cases.slice(first), ...cases.slice(0, first)];
    await runSequentially(order, async (benchmarkCase) =>
      benchmarkCase.row.rounds.push(await measure(benchmarkCase, createRound(benchmarkCase, number))),
    );
  }
  await runSequentially(profiled, ({ workerPool, row }) =>
    workerPool.broadcast('saveProfile', [profilePathPrefix, row.contender, row.size].filter(Boolean).join('-')),
  );
}

async function runSequentially(
  cases: BenchmarkCase[],
  step: (benchmarkCase: BenchmarkCase) => Promise<unknown>,
): Promise<void> {
  for (const benchmarkCase of cases) await benchmarkCase.runStep(step);
}
