// The commands that the parent can send to a worker.
import { writeFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import { connect } from '../implementations/common.js';
import { loadImplementation } from '../implementations/index.js';
import type { Body, Job, Run } from '../job.js';
import { BODIES } from './bodies.js';
import { measureEventLoopDelay } from './event-loop-delay.js';
import { runChurn, type RunCost, releaseAll, runQueue, acquireAll } from './gated.js';
import { countRequests, getRequestCount } from './requests.js';
import { type Report, recorder } from './recorder.js';
import { runClosedLoop, createCaller, runOpenLoop, type Overrun, withWaitRecording } from './traffic.js';

/** A run's own metrics, with its report and its CPU time in µs. */
export type Measured<Metrics = unknown> = Metrics & Report & { cpu: number };

const profiler = new Session();
const apps: Run[] = [];
let job: Job;

export const COMMANDS = {
  async open(assignedJob: Job): Promise<void> {
    job = assignedJob;
    let data: Redis | undefined;
    const openData = async (): Promise<Redis> =>
      ([data] = await connect({ store: 'redis', urls: [job.dataUrl], pipelining: false }))[0];
    const work = await BODIES[job.body](job, openData);
    await countRequests(job, data);

    const open = job.port ? (await import('./http.js')).createHttpClient : await loadImplementation(job.contender);
    const body = job.timed ? withWaitRecording(work) : work;
    const count = (job.apps ?? job.processes) / job.processes;
    while (apps.length < count) apps.push(await open(job, job.isReentrant ? withReentry(body) : body));
    if (job.usesLeaderElection && job.index === 0) await waitUntilLeader();
  },

  serve: async (): Promise<number> => (await import('./http.js')).serve(apps[0]),
  getRequestCount,

  runTraffic: (seconds: number, round: number): Promise<Measured<Overrun>> =>
    measure(() =>
      job.arrivalsPerSecond ? runOpenLoop(apps[0], job, seconds, round) : runClosedLoop(apps, job, seconds),
    ),
  acquireAll: (size: number): Promise<Measured<RunCost>> => measure(() => acquireAll(apps[0], size)),
  measureEventLoopDelay: (seconds: number): Promise<Measured<{ stall: number }>> =>
    measure(() => measureEventLoopDelay(seconds)),
  releaseAll: (): Promise<Measured<{ ms: number }>> => measure(releaseAll),
  runQueue: (size: number): Promise<Measured<RunCost>> => measure(() => runQueue(apps[0], size)),
  runChurn: (size: number): Promise<Measured<RunCost>> => measure(() => runChurn(apps[0], size)),

  async startProfile(): Promise<void> {
    profiler.connect();
    await profiler.post('Profiler.enable');
    await profiler.post('Profiler.setSamplingInterval', { interval: 250 });
    await profiler.post('Profiler.start');
  },

  async saveProfile(stem: string): Promise<void> {
    const { profile } = await profiler.post('Profiler.stop');
    writeFileSync(`${stem}-${job.index}.cpuprofile`, JSON.stringify(profile));
  },
};

export type Commands = typeof COMMANDS;

/** Makes every call take its own lock a second time. */
function withReentry(body: Body): Body {
  return (caller) => {
    caller.isNested = !caller.isNested;
    return caller.isNested ? (apps[0](caller.id, caller) as Promise<void>) : body(caller);
  };
}

/** An `@OnLeader` method runs its body only on the leader. */
async function waitUntilLeader(): Promise<void> {
  for (const caller = createCaller(); !caller.hasEntered; await sleep(10)) await apps[0]('', caller);
}

async function measure<Metrics>(run: () => Promise<Metrics>): Promise<Measured<Metrics>> {
  const before = process.cpuUsage();
  const metrics = await run();
  const { user, system } = process.cpuUsage(before);
  return { ...metrics, ...recorder.flushReport(), cpu: user + system };
}
