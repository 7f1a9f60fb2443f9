import { IoredisAdapter, Redlock, RedlockModule } from 'nestjs-redlock-universal';
import { connect } from '../implementations/common.js';
import { createDecoratedCall } from '../implementations/nest.js';
import type { Body, Job, Run } from '../job.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const nodes = (await connect(job)).map((client) => new IoredisAdapter(client));
  const retries = { retryAttempts: Math.ceil(job.wait / job.retryDelayMs), retryDelay: job.retryDelayMs };
  const module = RedlockModule.forRoot({ nodes, defaultTtl: job.ttl, ...retries });
  // Without options of its own the decorator keeps a lock object for every key, for ever: good only for few keys.
  const ttl = job.keys === 'new' ? job.ttl : undefined;
  return (await createDecoratedCall(module, Redlock({ key: (id) => `job:${id}`, ttl }), body)).run;
}
