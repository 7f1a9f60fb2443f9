import type { Body, Job, Run } from '../job.js';

export function open(_job: Job, body: Body): Run {
  return async (_id, caller) => body(caller);
}
