import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import { currentLock, Locked, type LockHandle, LockLostError, LockService } from 'nestjs-locked';
import { getMonotonicMs, type Section } from '../history.js';
import type { Transfer } from '../protocol.js';
import { sendRequest, sendMessage } from './coordinator.js';
import { SqlLedgers } from './sql-ledgers.js';
import { expectProgress, stopWatching } from './watchdog.js';
import { MAX_WAIT_MS, profile } from './config.js';

const PERMITS = 3;
/** How long a transfer's ticket is valid. */
const TICKET_TTL_MS = 1_000;
/** A long section reports at this interval, so that its hold time is known even if its process is killed. */
const REPORT_INTERVAL_MS = 25;

export interface Job {
  keys: string[];
  /** The time in ms between its read and its write. */
  workMs: number;
}

const getKeys = (job: Job) => job.keys;

@Injectable()
export class WorkloadService {
  private nextSectionId = 0;

  constructor(
    @Inject(LockService) private readonly locks: LockService,
    @Inject(SqlLedgers) private readonly sqlLedgers: SqlLedgers,
  ) {}

  @Locked(getKeys)
  update(job: Job): Promise<void> {
    return this.runSection(job, 1);
  }

  /** A database has no timeout of ours, because a suspended holder's row locks block it. */
  @Locked(getKeys, { fence: true })
  updateFenced(job: Job): Promise<void> {
    stopWatching(job);
    return this.sqlLedgers.creditAround(() => this.runSection(job, 1).then(() => stopWatching(job)));
  }

  @Locked(getKeys, { wait: 0 })
  updateIfFree(job: Job): Promise<void> {
    return this.runSection(job, 1);
  }

  @Locked(getKeys, { wait: 30 })
  updateWithShortWait(job: Job): Promise<void> {
    return this.runSection(job, 1);
  }

  @Locked(getKeys, { mode: 'shared' })
  read(job: Job): Promise<void> {
    return this.runSection(job, 'shared');
  }

  @Locked(getKeys, { permits: PERMITS })
  usePermit(job: Job): Promise<void> {
    return this.runSection(job, PERMITS);
  }

  /** Runs one section, then transfers the lock to another worker. */
  @Locked(getKeys)
  async transfer(job: Job): Promise<void> {
    const lock = currentLock();
    const token = lock.fencingToken;
    await this.runSection(job, 1);
    sendMessage({ type: 'transfer', ticket: await lock.transfer({ within: TICKET_TTL_MS }), token });
  }

  /** Resumes a transferred lock, runs one section, and returns the outcome. */
  async resumeTransfer({ ticket, token }: Transfer): Promise<string> {
    const job = { keys: ['a ticket'], workMs: 1 };
    expectProgress(job, 'in resume()', MAX_WAIT_MS);
    try {
      await using lock = await this.locks.resume(ticket);
      await this.runSection(job, 1, lock, token);
      return 'transferred';
    } catch (error) {
      if (error instanceof LockLostError) return 'ticket refused';
      throw error;
    } finally {
      stopWatching(job);
    }
  }

  /** Writes even after the lock is lost, because fencing must reject that write. */
  private async runSection(
    job: Job,
    capacity: Section['capacity'],
    lock = currentLock(),
    transferredToken?: number,
  ): Promise<void> {
    stopWatching(job);
    const [id, startTime] = [this.nextSectionId++, getMonotonicMs()];
    const tokens = Object.fromEntries(lock.keys.map((key) => [key, lock.fencingTokenOf(key)]));
    const balances = await sendRequest({
      type: 'enter',
      id,
      tokens,
      capacity,
      startTime,
      transferredToken,
      endTime: getTimeIfHeld(lock),
    });

    for (let remainingMs = job.workMs; remainingMs > 0; remainingMs -= REPORT_INTERVAL_MS) {
      await sleep(Math.min(remainingMs, REPORT_INTERVAL_MS));
      const endTime = remainingMs > REPORT_INTERVAL_MS && getTimeIfHeld(lock);
      if (endTime) sendMessage({ type: 'held', id, endTime });
    }
    for (const balance of Object.values(balances)) {
      if (balance.fenced !== undefined) balance.fenced++;
      balance.asserted++;
      balance.unfenced++;
    }
    await sendRequest({ type: 'leave', id, balances, endTime: getTimeIfHeld(lock) });
    expectProgress(job, `in the release of ${job.keys}`, profile.storeTimeout);
  }
}

/** Reads the clock before `assertHeld()`, so that a suspension between the two cannot extend the hold time. */
function getTimeIfHeld(lock: LockHandle): number | undefined {
  const time = getMonotonicMs();
  try {
    lock.assertHeld();
    return time;
  } catch {
    return undefined;
  }
}
