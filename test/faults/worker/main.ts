// A Nest app whose callers acquire locks continuously, until the coordinator sends `drain` and then `close`.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { LockBusyError, LockLostError, LockModule, LockStoreError } from 'nestjs-locked';
import { Random } from '../random.js';
import { onTransfer, waitForCommand, sendMessage } from './coordinator.js';
import { expectProgress, stopWatching } from './watchdog.js';
import { MAX_WAIT_MS, config, profile } from './config.js';
import { ScheduledJob } from './scheduled-job.js';
import { SqlLedgers } from './sql-ledgers.js';
import { createStore } from './stores.js';
import { WorkloadService } from './workload-service.js';
import { EXCLUSIVE_WORKLOADS, SHARED_AND_SEMAPHORE_WORKLOADS, type Workload } from './workloads.js';

/** After the last fault, each caller must succeed within this number of calls. */
const MAX_RECOVERY_ATTEMPTS = 20;
const EXPECTED_ERRORS = { busy: LockBusyError, 'store error': LockStoreError, lost: LockLostError };

let counts: Record<string, number> = {};
let isDraining = false;
let lastError: unknown;

process.on('unhandledRejection', (error) =>
  sendMessage({ type: 'incident', text: `Unhandled rejection: ${inspect(error)}` }),
);
void waitForCommand('drain').then(() => (isDraining = true));

const { ttl, wait, storeTimeout } = profile;

@Module({
  imports: [LockModule.forRoot({ store: createStore(config), ttl, wait, storeTimeout }), ScheduleModule.forRoot()],
  providers: [WorkloadService, SqlLedgers, ScheduledJob],
})
class WorkerModule {}

const app = await NestFactory.createApplicationContext(WorkerModule, { logger: false });
const service = app.get(WorkloadService);
const workloads =
  config.store === 'redlock' ? EXCLUSIVE_WORKLOADS : [...EXCLUSIVE_WORKLOADS, ...SHARED_AND_SEMAPHORE_WORKLOADS];
const callers = workloads.flatMap((workload) => Array<Workload>(workload.callers).fill(workload));

setInterval(reportOutcomes, 200).unref();
onTransfer((transfer) => {
  if (!isDraining) void service.resumeTransfer(transfer).catch(classifyError).then(countOutcome);
});
sendMessage({ type: 'ready' });
await Promise.all(callers.map((workload, index) => runCaller(workload, new Random(`${config.seed}/${index}`))));
app.get(SchedulerRegistry).deleteInterval('job');
reportOutcomes();
sendMessage({ type: 'drained' });
await waitForCommand('close');
await app.close();
// From here on, only what the app has left open could keep the process alive.
process.channel!.unref();

async function runCaller(workload: Workload, random: Random): Promise<void> {
  while (!isDraining) await runJob(workload.next(random));
  for (let attempt = 0; attempt < MAX_RECOVERY_ATTEMPTS; attempt++) {
    if (await runJob({ ...workload.next(random), workMs: 0 })) return;
    await sleep(200);
  }
  const { keys } = workload.next(random);
  sendMessage({
    type: 'incident',
    text: `Calls for ${keys} still fail after the faults have ended. Last error: ${inspect(lastError)}`,
  });
}

async function runJob(job: ReturnType<Workload['next']>): Promise<boolean> {
  expectProgress(job, `in the wait for ${job.keys}`, MAX_WAIT_MS);
  const outcome = await service[job.method](job).then(() => 'done', classifyError);
  stopWatching(job);
  countOutcome(outcome);
  if (outcome !== 'done') await sleep(outcome === 'busy' ? 5 : 100);
  return outcome === 'done';
}

function countOutcome(outcome: string): void {
  counts[outcome] = (counts[outcome] ?? 0) + 1;
}

function classifyError(error: unknown): string {
  lastError = error;
  const [outcome] = Object.entries(EXPECTED_ERRORS).find(([, type]) => error instanceof type) ?? [];
  if (!outcome) sendMessage({ type: 'incident', text: `Unexpected error: ${inspect(error)}` });
  return outcome ?? 'unexpected';
}

function reportOutcomes(): void {
  sendMessage({ type: 'outcomes', counts });
  counts = {};
}
