// Between its own retries redlock keeps the minority of nodes that it won, so three callers with one node each block one
// another. On several nodes it therefore makes single attempts, which free those nodes, and is retried from here.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Settings } from 'redlock';
import type { Job, Run } from '../job.js';

const needsExternalRetries = (job: Job): boolean => job.store === 'redlock' && job.keys !== 'new';

export function createSettings(job: Job): Partial<Settings> {
  const retrySettings = { retryDelay: job.retryDelayMs, retryJitter: job.retryDelayMs / 2 };
  // It retries the renewal of a lost lock as often as an acquire, so calls that never wait keep the default count.
  if (job.keys === 'new') return retrySettings;
  return { ...retrySettings, retryCount: needsExternalRetries(job) ? 0 : Math.ceil(job.wait / job.retryDelayMs) };
}

export function withRetries(job: Job, run: Run): Run {
  if (!needsExternalRetries(job)) return run;
  return async (id, caller) => {
    for (;;) {
      try {
        return await run(id, caller);
      } catch (error) {
        if (caller.hasEntered || performance.now() - caller.startTime > job.wait) throw error;
        await sleep(job.retryDelayMs * (0.5 + Math.random()));
      }
    }
  };
}
