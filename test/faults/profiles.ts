import type { WorkerConfig } from './protocol.js';

/** Short leases often expire during a fault. Default leases never do, so a leaked lock is detectable. */
export type LeaseProfile = 'short' | 'default';

/** The settings of a run's apps, and the workload and faults that suit them. Times are in ms. */
export interface Profile {
  ttl: number;
  wait: number;
  storeTimeout: number;
  maxBodyMs: number;
  maxFaultMs: number;
  /** Whether workers are killed. A killed holder blocks its keys until its lease expires. */
  canKillWorkers: boolean;
  /** The maximum idle time of a requested key while no fault is active. */
  maxIdleMs: number;
  /** The number of callers per worker that contend for the `accountCount` account keys. */
  accountCallerCount: number;
  accountCount: number;
}

const PROFILES: Record<LeaseProfile, Profile> = {
  short: {
    ttl: 1_000,
    wait: 2_500,
    storeTimeout: 600,
    maxBodyMs: 1_500,
    maxFaultMs: 1_800,
    canKillWorkers: true,
    maxIdleMs: Infinity,
    accountCallerCount: 24,
    accountCount: 400,
  },
  // With few accounts, every account key is requested continuously.
  default: {
    ttl: 30_000,
    wait: 10_000,
    storeTimeout: 2_000,
    maxBodyMs: 4_000,
    maxFaultMs: 4_000,
    canKillWorkers: false,
    maxIdleMs: 3_000,
    accountCallerCount: 8,
    accountCount: 30,
  },
};

export function createProfile(leaseProfile: LeaseProfile, store: WorkerConfig['store']): Profile {
  // Three of these servers share the CPU with the workers, which needs a longer timeout and fewer callers.
  const isSlow = store === 'zookeeper' || store === 'mongodb';
  return { ...PROFILES[leaseProfile], ...(isSlow && { storeTimeout: 2_000, accountCallerCount: 6 }) };
}
