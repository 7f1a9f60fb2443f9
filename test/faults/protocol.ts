import type { Address, Topology } from '../support/redis-address.js';
import type { Section } from './history.js';
import type { Profile } from './profiles.js';

/** Keys that are nearly always held, and therefore the targets of faults. */
export const CONTENDED_KEYS = ['hot', 'slow', 'pool', 'document', 'parcel'];

/** The interval of the workers' scheduled job. */
export const JOB_INTERVAL_MS = 500;

/** A deliberate store bug, which verifies that `checkInvariants` detects it. */
export type StoreDefect = 'grants a held key' | 'repeats its tokens';

/** A worker's startup configuration. */
export interface WorkerConfig extends Address<Topology | 'postgres' | 'mysql' | 'mongodb' | 'zookeeper'> {
  seed: string;
  profile: Profile;
  defect?: StoreDefect;
  ledgerUrls?: { postgres: string; mysql: string };
}

/** A transfer's ticket, and the fencing token of the holder that issued it. */
export interface Transfer {
  ticket: string;
  token: number;
}

/** A key's balance in each ledger. `fenced` is undefined for a stale token. */
export interface Balances {
  fenced?: number;
  asserted: number;
  unfenced: number;
}

export type WorkerMessage =
  | { type: 'ready' | 'drained' }
  | ({ type: 'enter'; id: number } & Omit<Section, 'worker'>)
  | { type: 'held'; id: number; endTime: number }
  /** `endTime` is set if `assertHeld()` passed immediately before. */
  | { type: 'leave'; id: number; endTime?: number; balances: Record<string, Balances> }
  | ({ type: 'transfer' } & Transfer)
  | { type: 'tick'; tick: number }
  | { type: 'outcomes'; counts: Record<string, number> }
  | { type: 'incident'; text: string };

export type CoordinatorMessage =
  | { type: 'reply'; id: number; balances: Record<string, Balances> }
  | ({ type: 'transfer' } & Transfer)
  | { type: 'drain' | 'close' };
