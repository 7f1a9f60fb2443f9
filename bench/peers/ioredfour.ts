import Lock, { type AcquireResult } from 'ioredfour';
import { connect } from '../implementations/common.js';
import type { Body, Job, Run } from '../job.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const [redis] = await connect(job);
  const locks = new Lock({ redis, minReplications: job.replicas });
  const { ttl, wait } = job;
  // Where no call has to wait, its plain attempt saves a timer.
  const acquire: (key: string) => Promise<AcquireResult> =
    job.keys === 'new' ? (key) => locks.acquireLock(key, ttl) : (key) => locks.waitAcquireLock(key, ttl, wait);

  return async (id, caller) => {
    const lock = await acquire(`job:${id}`);
    if (!lock.success) throw new Error('The lock was not granted.');
    try {
      await body(caller);
    } finally {
      await locks.releaseLock(lock);
    }
  };
}
