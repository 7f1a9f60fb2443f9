import { createLock, createRedlock, IoredisAdapter, type Lock } from 'redlock-universal';
import { connect } from '../implementations/common.js';
import type { Body, Job, Run } from '../job.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const adapters = (await connect(job)).map((client) => new IoredisAdapter(client));
  const { ttl, retryDelayMs: retryDelay } = job;
  const retryAttempts = Math.ceil(job.wait / retryDelay);
  const create: (key: string) => Lock =
    adapters.length > 1
      ? (key) => createRedlock({ adapters, key, ttl, retryAttempts, retryDelay })
      : (key) => createLock({ adapter: adapters[0], key, ttl, retryAttempts, retryDelay, performance: 'lean' });
  if (job.needsRenewal) return (id, caller) => create(`job:${id}`).using(async () => body(caller));

  return async (id, caller) => {
    const lock = create(`job:${id}`);
    const handle = await lock.acquire();
    try {
      await body(caller);
    } finally {
      await lock.release(handle);
    }
  };
}
