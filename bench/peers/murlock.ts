import { MurLock, MurLockModule, type MurLockModuleOptions, MurLockService } from 'murlock';
import { createDecoratedCall } from '../implementations/nest.js';
import type { Body, Job, Run } from '../job.js';
import { countCalls } from '../worker/requests.js';

export async function open({ urls, ttl, retryDelayMs }: Job, body: Body): Promise<Run> {
  // Blocking mode retries at a steady pace, where the default backs off. Its client, node-redis, always pipelines.
  const options: MurLockModuleOptions = {
    redisOptions: { url: urls[0] },
    blocking: true,
    wait: retryDelayMs,
    maxAttempts: 1,
    logLevel: 'error',
  };
  const { app, run } = await createDecoratedCall(MurLockModule.forRoot(options), MurLock(ttl, 'id'), body);
  countCalls(app.get(MurLockService)['redisClient'], 'sendCommand');
  return run;
}
