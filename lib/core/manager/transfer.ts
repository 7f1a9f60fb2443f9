import { LockLostError, LockUsageError } from '../../errors.js';
import { validateOptions } from '../../util/option-rules.js';
import { ClaimClient, computeMinHoldMs } from '../client/claim-client.js';
import type { HeldLock } from '../context/held-lock.js';
import { getScope } from '../context/scope.js';
import { getCurrentSection, type Section } from '../context/section.js';
import { getTransactions } from '../context/transaction.js';
import { formatKeys } from '../contract/keys.js';
import { RESUME_RULES, type ResumeOptions, TRANSFER_RULES, type TransferOptions } from '../contract/options.js';
import type { Grant } from '../contract/store.js';
import type { LeasePool } from '../lease/lease-pool.js';
import { MAX_WAIT_EXTENSION_MS } from '../lease/wait-deadline.js';
import type { WaitResult } from '../lease/waiter.js';
import type { LockRunner } from './lock-runner.js';
import type { Shutdown } from './shutdown.js';
import { createTicket, decodeTicket, getTicketOwner } from './ticket.js';

/** Implements `LockHandle.transfer`: reassigns the keys of `lock` to the owner of a new ticket, which it returns. */
export async function transferLock(lock: HeldLock, options: TransferOptions): Promise<string> {
  assertTransferable(lock, options);
  const leases = lock.heldKeys.map(({ lease }) => lease);
  const { client } = leases[0].claim;
  const now = performance.now();
  const minHoldsMs = leases.map((lease) => computeMinHoldMs(lease.minHoldEndTime, now));
  const maxMinHoldMs = Math.max(...minHoldsMs);
  const minHoldEndTime = maxMinHoldMs && Date.now() + maxMinHoldMs;
  const ticket = createTicket({ keys: lock.keys, options: lock.options, minHoldEndTime });
  const [owner, ticketOptions] = [getTicketOwner(ticket), { ...lock.options, ttl: options.within }];
  const ticketClaims = leases.map(({ claim }) => new ClaimClient(client, claim.key, owner, ticketOptions, false));
  ticketClaims[0].assertReassignable('transfer');

  // The watchdogs stop first, because a renewal could find the lease gone and report a loss.
  client.pending.increment();
  for (const lease of leases) lease.deactivate('released');
  const grants = leases.map(({ claim }, index) => reassignKey(ticketClaims[index], claim.owner, minHoldsMs[index]));
  const released = lock.release();
  try {
    if (!(await waitForAll(grants)).every(Boolean)) {
      lock.markLost('the store no longer had it');
      throw lock.createResultError(undefined);
    }
    for (const claim of [...leases.map((lease) => lease.claim), ...ticketClaims]) claim.dispose();
    await released;
    return ticket;
  } catch (error) {
    for (const [index, lease] of leases.entries()) {
      for (const claim of [lease.claim, ticketClaims[index]])
        claim.release(lease.minHoldEndTime, true, performance.now());
    }
    lock.markLost('its transfer failed');
    throw error;
  } finally {
    client.pending.decrement();
  }
}

/** Implements `LockService.resume`: reassigns the keys of `ticket` to a new lock. */
export async function resumeLock(
  runner: LockRunner,
  shutdown: Shutdown,
  ticket: string,
  resumeOptions?: ResumeOptions,
): Promise<HeldLock> {
  validateOptions(resumeOptions, RESUME_RULES, 'resume');
  const { keys, options: ticketOptions, minHoldEndTime } = decodeTicket(ticket);
  const name = resumeOptions?.name ?? ticketOptions.name;
  const options = { ...resumeOptions, ...ticketOptions, name, minHold: Math.max(0, minHoldEndTime - Date.now()) };

  const acquire = async (lock: HeldLock, parentSection: Section | undefined): WaitResult => {
    shutdown.assertAdmitted(parentSection);
    const resume = (key: string): Promise<boolean> => resumeKey(runner.pool, lock, key, getTicketOwner(ticket));
    // Among concurrent resumes of one ticket, only the one that gets the first key continues.
    const [firstKey, ...otherKeys] = lock.keys;
    if ((await resume(firstKey)) && (await waitForAll(otherKeys.map(resume))).every(Boolean)) return undefined;
    const predicate = 'cannot be resumed: its ticket has been used or has expired.';
    throw new LockLostError(`The lock ${predicate}`, undefined, `The lock ${formatKeys(lock.keys)} ${predicate}`);
  };
  const resumed = runner.acquire({ callSite: 'resume', getKeys: () => keys, options, acquire });
  return (await runner.pool.client.pending.track(resumed)) as HeldLock;
}

function assertTransferable(lock: HeldLock, options: TransferOptions): void {
  validateOptions(options, TRANSFER_RULES, 'transfer');
  if (options?.within === undefined) {
    const expected = TRANSFER_RULES.get('within')?.expected;
    throw new LockUsageError(`transfer: the option "within" is required. It must be ${expected}.`);
  }
  lock.assertHeld();
  if (lock.heldKeys.some(({ parent, lease }) => parent || lease.references.size > 1)) {
    throw new LockUsageError(
      'transfer: the lock is re-entered, and another call relies on it. Transfer the outer one.',
    );
  }
  if (getScope(lock) || getCurrentSection()?.scope?.isRunning || getTransactions(lock).size > 0) {
    throw new LockUsageError(
      'transfer: the next holder could start before this transaction commits. Transfer after it.',
    );
  }
}

/** @returns False if `ticketOwner` does not hold `key`. */
async function resumeKey(pool: LeasePool, lock: HeldLock, key: string, ticketOwner: string): Promise<boolean> {
  const claim = new ClaimClient(pool.client, key, pool.client.createOwner(), lock.options, false);
  claim.assertReassignable('resume');
  const result = await reassignKey(claim, ticketOwner, lock.options.minHold).catch((error: unknown) => {
    claim.withdraw(true);
    throw error;
  });
  if (result) pool.adoptGrant(claim, result.grant, result.requestTime, lock);
  else claim.withdraw(false);
  return result !== undefined;
}

/** @returns `undefined` if `previousOwner` does not hold the key. */
async function reassignKey(
  claim: ClaimClient,
  previousOwner: string,
  minHoldMs: number,
): Promise<{ grant: Grant; requestTime: number } | undefined> {
  const deadline = performance.now() + MAX_WAIT_EXTENSION_MS;
  for (;;) {
    const requestTime = performance.now();
    const result = await claim.reassign(previousOwner, minHoldMs);
    if (result.status === 'granted') return { grant: result, requestTime };
    if (result.status !== 'retry-later') return undefined;
    if (requestTime > deadline) throw claim.client.wrapStoreError(new Error(result.reason));
    await claim.client.runtime.timers.sleep(result.retryAfterMs);
  }
}

/** Like `Promise.all`, but it rejects only after all `operations` have settled. */
async function waitForAll<T>(operations: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(operations);
  return Promise.all(operations);
}
