import { startProxy } from '../../tools/servers/proxy.js';
import { stopAll } from '../../tools/servers/server-process.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bundleProgram } from '../support/bundle.js';
import { createNetworkFaults, createProcessFaults } from './faults.js';
import { type History, getMonotonicMs } from './history.js';
import { type LeaseProfile, createProfile } from './profiles.js';
import type { StoreDefect } from './protocol.js';
import { Random } from './random.js';
import { Recorder } from './recorder.js';
import type { TestFixture } from './fixtures/test-fixture.js';
import { FaultScheduler, type FaultSchedulerOptions } from './fault-scheduler.js';
import { startSqlLedgers } from './sql-ledgers.js';
import { WorkerProcess } from './worker-process.js';

const WORKER_COUNT = 4;
/** These keys expire after three minutes, which is longer than the harness waits. */
const TICK_KEY_PREFIX = 'scheduler-tick';
/** How long the store may take, after the last call, to remove the entries of crashed processes. */
const CLEANUP_TIMEOUT_MS = 60_000;

export interface RunOptions extends FaultSchedulerOptions {
  leaseProfile: LeaseProfile;
  defect?: StoreDefect;
}

/** Runs workers against the fixture's servers while injecting faults, stops the fixture, and returns the history. */
export async function runFaultTest(
  startFixture: (leaseProfile: LeaseProfile) => Promise<TestFixture>,
  options: RunOptions,
): Promise<History> {
  const [program, fixture, sqlLedgers] = await Promise.all([
    bundleProgram(new URL('worker/main.ts', import.meta.url)),
    startFixture(options.leaseProfile),
    // A defective store's tokens would make the fence refuse every call.
    options.defect ? undefined : startSqlLedgers(),
  ]);
  const links = await Promise.all(
    Array.from({ length: WORKER_COUNT }, () => Promise.all(fixture.servers.map(startProxy))),
  );
  const [profile, random] = [
    createProfile(options.leaseProfile, fixture.store),
    new Random(`${options.seed}/hand-overs`),
  ];
  // Two workers receive each ticket; only one `resume()` may succeed.
  const recorder = new Recorder((transfer) => {
    for (const worker of random.shuffle(workers).slice(0, 2)) worker.offerTransfer(transfer);
  });
  const workers: WorkerProcess[] = links.map((proxies, index) => {
    const routes = fixture.servers.map(({ port }, server) => ({ port, via: proxies[server].port }));
    const { store, sentinel } = fixture;
    const config = {
      seed: String(options.seed),
      store,
      sentinel,
      routes,
      profile,
      defect: options.defect,
      ledgerUrls: sqlLedgers?.urls,
    };
    return new WorkerProcess(index, program, config, recorder);
  });

  try {
    await Promise.all(workers.map((worker) => worker.start()));
    const startTime = getMonotonicMs();
    const faultGroups = [createProcessFaults(workers, profile), createNetworkFaults(links), fixture.faults];
    const faultRecords = await new FaultScheduler(faultGroups, profile, recorder, options).run();
    const faultPeriod = { startTime, endTime: getMonotonicMs() };
    await Promise.all(workers.map((worker) => worker.drain()));
    // The apps keep running, so that the cleanup cannot be the result of closed sessions.
    const listLeakedEntries = async () =>
      (await fixture.listLeakedEntries()).filter((name) => !name.includes(TICK_KEY_PREFIX));
    await waitUntil(async () => (await listLeakedEntries()).length === 0, CLEANUP_TIMEOUT_MS).catch(() => {});
    const leakedEntries = await listLeakedEntries();
    await Promise.all(workers.map((worker) => worker.close()));
    const { sections, jobRuns, outcomes, incidents } = recorder;
    const { maxIdleMs } = profile;
    return {
      maxIdleMs,
      faultPeriod,
      sections,
      faultRecords,
      ledgers: recorder.ledgers.totals,
      sqlLedgers: (await sqlLedgers?.readTotals()) ?? {},
      jobRuns,
      outcomes,
      incidents,
      leakedEntries,
    };
  } finally {
    await Promise.all(workers.map((worker) => worker.kill()));
    await stopAll([...links.flat(), fixture]);
    await sqlLedgers?.stop();
  }
}
