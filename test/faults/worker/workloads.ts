import type { Random } from '../random.js';
import { profile } from './config.js';
import type { Job, WorkloadService } from './workload-service.js';

export interface Workload {
  /** How many callers of each worker run it concurrently. */
  callers: number;
  next(random: Random): Job & { method: Exclude<keyof WorkloadService, 'resumeTransfer'> };
}

const pickAccountKey = (random: Random, accountTotal: number) => `account:${random.nextInteger(1, accountTotal)}`;

/** Usually short; 1 in 100 is long enough to overlap a fault. */
const pickWorkMs = (random: Random) =>
  random.isOneIn(100) ? random.nextInteger(500, profile.maxBodyMs) : random.nextInteger(0, 15);

export const EXCLUSIVE_WORKLOADS: Workload[] = [
  // Several callers for one key: the lease passes within the process.
  { callers: 4, next: () => ({ method: 'update', keys: ['hot'], workMs: 0 }) },
  {
    callers: 1,
    next: (random) => ({ method: 'updateFenced', keys: ['slow'], workMs: random.nextInteger(50, profile.maxBodyMs) }),
  },
  {
    callers: 1,
    next: (random) => ({ method: 'update', keys: [pickAccountKey(random, 8), pickAccountKey(random, 8)], workMs: 1 }),
  },
  { callers: 1, next: () => ({ method: 'transfer', keys: ['parcel'], workMs: 1 }) },
  {
    callers: profile.accountCallerCount,
    next: (random) => ({
      method: random.pick(['updateIfFree', 'updateWithShortWait'] as const),
      keys: [pickAccountKey(random, profile.accountCount)],
      workMs: random.nextInteger(0, 1),
    }),
  },
];

export const SHARED_AND_SEMAPHORE_WORKLOADS: Workload[] = [
  { callers: 2, next: (random) => ({ method: 'usePermit', keys: ['pool'], workMs: pickWorkMs(random) }) },
  {
    callers: 2,
    next: (random) => ({
      method: random.isOneIn(4) ? 'update' : 'read',
      keys: ['document'],
      workMs: pickWorkMs(random),
    }),
  },
];
