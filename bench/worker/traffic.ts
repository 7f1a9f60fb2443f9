// Timed runs: callers that call one after another, or calls that arrive at random.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Body, Caller, Job, Run } from '../job.js';
import { recorder } from './recorder.js';

const SKEWED_KEY_COUNT = 1_000;
let nextSequenceNumber = 0;

/** How long the last calls continued after the round's deadline. */
export interface Overrun {
  overrunMs: number;
}

export function createId(): string {
  return `${process.pid}-${nextSequenceNumber++}`;
}

export function createCaller(index = 0): Caller {
  return { index, id: '', startTime: performance.now(), hasEntered: false, isNested: false };
}

/** Wraps a body so that it records how long its caller waited. */
export function withWaitRecording(body: Body): Body {
  return (caller) => {
    recorder.recordWait(performance.now() - caller.startTime);
    caller.hasEntered = true;
    return body(caller);
  };
}

/** Calls until `end`, and at least once. It reads the clock once a call, and `withWaitRecording` once more. */
async function callUntil(end: number, run: Run, nextId: () => string, index: number, deadline = end): Promise<void> {
  const caller = createCaller(index);
  do {
    caller.id = nextId();
    caller.hasEntered = false;
    try {
      await run(caller.id, caller);
      caller.startTime = performance.now();
      recorder.calls++;
      if (caller.startTime < deadline) recorder.callsBeforeDeadline++;
    } catch (error) {
      return recorder.recordFailure(error);
    }
  } while (caller.startTime < end);
}

export async function runClosedLoop(apps: Run[], { callers, keys }: Job, seconds: number): Promise<Overrun> {
  const end = performance.now() + seconds * 1_000;
  const nextId = keys === 'new' ? createId : (): string => 'hot';
  await Promise.all(
    apps.flatMap((run) => Array.from({ length: callers }, (_, index) => callUntil(end, run, nextId, index))),
  );
  return { overrunMs: performance.now() - end };
}

/** Poisson arrivals on Zipf-distributed keys. Every implementation gets the same sequence in the same round. */
export async function runOpenLoop(run: Run, job: Job, seconds: number, round: number): Promise<Overrun> {
  const random = createSeededRandom(round * job.processes + job.index + 1);
  const nextId = createZipfSampler(SKEWED_KEY_COUNT, random);
  const meanIntervalMs = (1_000 * job.processes) / job.arrivalsPerSecond!;
  const calls: Promise<void>[] = [];
  let due = performance.now();
  const end = due + seconds * 1_000;
  while ((due -= Math.log(random()) * meanIntervalMs) < end) {
    if (due > performance.now()) await sleep(due - performance.now());
    calls.push(callUntil(0, run, nextId, 0, end));
  }
  await Promise.all(calls);
  return { overrunMs: 0 };
}

/** Lehmer's generator, with values strictly between 0 and 1. */
function createSeededRandom(seed: number): () => number {
  const modulus = 2 ** 31 - 1;
  let state = (seed ** 2 * 2_654_435_761) % modulus;
  return () => (state = (state * 48_271) % modulus) / modulus;
}

function createZipfSampler(count: number, random: () => number): () => string {
  let total = 0;
  const bounds = Array.from({ length: count }, (_, rank) => (total += 1 / (rank + 1)));
  return () => {
    const point = random() * total;
    return String(bounds.findIndex((bound) => bound >= point));
  };
}
