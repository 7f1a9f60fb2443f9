import type { Body, Job, Run } from '../job.js';
import { createKeys } from './common.js';
import { startLockService } from './library.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const locks = await startLockService(job);
  const { keysPerCall, options } = job;
  return (id, caller) =>
    locks.withLock(keysPerCall > 1 ? createKeys(id, keysPerCall) : `job:${id}`, async () => body(caller), options);
}
