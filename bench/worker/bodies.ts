// The critical sections. All except `empty` and `gated` detect a violation of mutual exclusion.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import type { Body, Job } from '../job.js';
import { enterGate } from './gated.js';
import { recorder } from './recorder.js';

const getMonotonicMs = (): number => Number(process.hrtime.bigint()) / 1e6;

/** `data` opens the Redis client of a body that needs one. */
export const BODIES: Record<Job['body'], (job: Job, data: () => Promise<Redis>) => Body | Promise<Body>> = {
  empty: () => () => {},

  gated: () => enterGate,

  timer:
    ({ bodyMs }) =>
    async () => {
      const start = getMonotonicMs();
      await sleep(bodyMs);
      recorder.spans.push([start, getMonotonicMs()]);
    },

  async counter({ bodyMs }, data) {
    const redis = await data();
    return async ({ id }) => {
      const count = Number(await redis.get(`count:${id}`));
      if (bodyMs) await sleep(bodyMs);
      await redis.set(`count:${id}`, count + 1);
      recorder.increments++;
    };
  },

  async reader(_job, data) {
    const redis = await data();
    return async ({ id }) => {
      if ((await redis.get(`count:${id}`)) !== (await redis.get(`count:${id}`))) recorder.exclusionViolations++;
    };
  },

  async occupancy({ options }, data) {
    const redis = await data();
    return async ({ id }) => {
      if ((await redis.incr(`inside:${id}`)) > (options?.permits ?? 1)) recorder.exclusionViolations++;
      await redis.decr(`inside:${id}`);
    };
  },
};
