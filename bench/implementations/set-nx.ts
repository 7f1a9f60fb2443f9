import type { Body, Job, Run } from '../job.js';
import { connect } from './common.js';

const UNLOCK = `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])`;

/** The minimal lock: one command per operation, with no waiting, renewal or fencing token. */
export async function open(job: Job, body: Body): Promise<Run> {
  const [redis] = await connect(job);
  const unlock = (await redis.script('LOAD', UNLOCK)) as string;
  return async (id, caller) => {
    const key = `job:${id}`;
    if (!(await redis.set(key, id, 'PX', job.ttl, 'NX'))) throw new Error('SET NX failed: the key is held.');
    await body(caller);
    await redis.evalsha(unlock, 1, key, id);
  };
}
