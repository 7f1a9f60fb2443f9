// Redis counts the commands inside scripts too, and PostgreSQL updates its count late, so the clients count their own.
import { Redis } from 'ioredis';
import type { Job } from '../job.js';

let requestCount = 0;

export function getRequestCount(): number {
  return requestCount;
}

/** Makes every call of the method count as a request. */
export function countCalls(target: object, method: string): void {
  const original = Reflect.get(target, method) as (...args: unknown[]) => unknown;
  Reflect.set(target, method, function (this: unknown, ...args: unknown[]) {
    requestCount++;
    return original.apply(this, args);
  });
}

/** Counts what is sent to the store from now on, except by `dataClient`. Other servers count for themselves. */
export async function countRequests({ store }: Job, dataClient?: Redis): Promise<void> {
  if (dataClient) dataClient.sendCommand = dataClient.sendCommand.bind(dataClient);
  countCalls(Redis.prototype, 'sendCommand');
  if (store === 'postgres') countCalls((await import('pg')).default.Client.prototype, 'query');
}
