import type { Body, Job, Run } from '../job.js';
import { startLockService } from './library.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const locks = await startLockService(job);
  return async (id, caller) => {
    const lock = await locks.acquire(`job:${id}`);
    try {
      await body(caller);
    } finally {
      await lock.release();
    }
  };
}
