import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient, MongoServerError } from 'mongodb';
import type { Body, Job, Run } from '../job.js';

const DUPLICATE_KEY = 11_000;

/** A hand-written MongoDB lock, with no expiry, renewal or token. Its write concern is majority, like ours. */
export async function open({ urls, retryDelayMs }: Job, body: Body): Promise<Run> {
  const client = await new MongoClient(urls[0], { writeConcern: { w: 'majority' } }).connect();
  const locks = client.db().collection<{ _id: string }>('bare_locks');
  const isDuplicateKeyError = (error: unknown): boolean =>
    error instanceof MongoServerError && error.code === DUPLICATE_KEY;

  return async (id, caller) => {
    const _id = `job:${id}`;
    for (;;) {
      try {
        await locks.insertOne({ _id });
        break;
      } catch (error) {
        if (!isDuplicateKeyError(error)) throw error;
        await sleep(retryDelayMs);
      }
    }
    try {
      await body(caller);
    } finally {
      await locks.deleteOne({ _id });
    }
  };
}
