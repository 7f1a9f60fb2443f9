import { Mutex, RedlockMutex, Semaphore } from 'redis-semaphore';
import { connect } from '../implementations/common.js';
import type { Body, Job, Run } from '../job.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const clients = await connect(job);
  const permits = job.options?.permits;
  // By default a lost lock throws from a timer. The benchmark counts losses on the server.
  const options = {
    lockTimeout: job.ttl,
    acquireTimeout: job.wait,
    retryInterval: job.retryDelayMs,
    onLockLost(): void {},
  };
  let create = (key: string): Mutex | Semaphore | RedlockMutex => new Mutex(clients[0], key, options);
  if (permits) create = (key) => new Semaphore(clients[0], key, permits, options);
  if (clients.length > 1) create = (key) => new RedlockMutex(clients, key, options);

  return async (id, caller) => {
    const lock = create(`job:${id}`);
    await lock.acquire();
    try {
      // It has no setting for replicas, so this is what its user would add.
      if (job.replicas && (await clients[0].wait(job.replicas, 1_000)) < job.replicas) throw new Error('No replica.');
      await body(caller);
    } finally {
      await lock.release();
    }
  };
}
