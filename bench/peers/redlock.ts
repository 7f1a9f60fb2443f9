import Redlock from 'redlock';
import { connect, createKeys } from '../implementations/common.js';
import type { Body, Job, Run } from '../job.js';
import { withRetries, createSettings } from './redlock-retries.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const redlock = new Redlock(await connect(job), createSettings(job));
  const { ttl, keysPerCall } = job;
  if (job.needsRenewal)
    return (id, caller) => redlock.using(createKeys(id, keysPerCall), ttl, async () => body(caller));

  return withRetries(job, async (id, caller) => {
    const lock = await redlock.acquire(createKeys(id, keysPerCall), ttl);
    try {
      await body(caller);
    } finally {
      await lock.release();
    }
  });
}
