import { createRequire } from 'node:module';
import { connect } from '../implementations/common.js';
import { createDecoratedCall } from '../implementations/nest.js';
import type { Body, Job, Run } from '../job.js';
import { withRetries, createSettings } from './redlock-retries.js';

// Node cannot load its ESM build, whose imports have no file extensions.
const { Redlock, RedlockModule } = createRequire(import.meta.url)(
  '@anchan828/nest-redlock',
) as typeof import('@anchan828/nest-redlock');

export async function open(job: Job, body: Body): Promise<Run> {
  const module = RedlockModule.register({
    clients: await connect(job),
    settings: createSettings(job),
    duration: job.ttl,
  });
  const decorator = Redlock((_service, id) => `job:${id}`);
  return withRetries(job, (await createDecoratedCall(module, decorator, body)).run);
}
