/** Returns the time in ms on the system-wide monotonic clock, which all processes of a run share. */
export const getMonotonicMs = () => Number(process.hrtime.bigint()) / 1e6;

/** One execution of a locked body. The lock was valid from `startTime` to `endTime`. */
export interface Section {
  worker: number;
  /** The fencing token of each key. */
  tokens: Record<string, number>;
  /** The maximum number of concurrent holders: `'shared'` for a reader, otherwise the permit count. */
  capacity: number | 'shared';
  startTime: number;
  /** The latest time after which `assertHeld()` passed. Undefined if it never passed. */
  endTime?: number;
  /** When its body ended. */
  endedAt?: number;
  /** The fencing token of the holder that transferred the lock to this section. */
  transferredToken?: number;
  /** When its process was killed, if that was before the body's end. */
  crashedAt?: number;
}

export interface Period {
  startTime: number;
  endTime: number;
}

export interface FaultRecord extends Period {
  name: string;
  /** True if a server may have lost locks that it had acknowledged. */
  canLoseData: boolean;
  /** The indexes of the workers that the fault suspended or disconnected. */
  isolatedWorkers: number[];
}

/** A ledger's counts of accepted and rejected increments, and the sum of its balances. */
export interface LedgerTotals {
  accepted: number;
  rejected: number;
  sum: number;
}

/** The store-independent record of one run, and the input of `checkInvariants`. */
export interface History {
  /** The maximum idle time of a requested key while no fault is active. */
  maxIdleMs: number;
  /** The period in which all callers ran and faults were injected. */
  faultPeriod: Period;
  sections: Section[];
  faultRecords: FaultRecord[];
  ledgers: Record<'fenced' | 'asserted' | 'unfenced', LedgerTotals>;
  /** By server, the ledgers that are written with `fence: true`. */
  sqlLedgers: Record<string, Omit<LedgerTotals, 'rejected'>>;
  /** The runs of the scheduled job, each with its scheduled time since 1970. */
  jobRuns: { tick: number; time: number }[];
  /** The number of calls, by outcome. */
  outcomes: Record<string, number>;
  /** Hung calls, unhandled rejections, unexpected errors and exits. */
  incidents: string[];
  /** The keys, rows or nodes that stayed in the store. */
  leakedEntries: string[];
}
