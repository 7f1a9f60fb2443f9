import { LockBusyError, LockReentryError } from '../../errors.js';
import type { HeldLock } from '../context/held-lock.js';
import { getRetainedKeys } from '../context/retention.js';
import type { Section } from '../context/section.js';
import { getTransactions, type Transaction } from '../context/transaction.js';
import { formatKeys } from '../contract/keys.js';
import type { LockHolder } from '../contract/store.js';
import type { BusyKey } from '../lease/waiter.js';

/**
 * Creates the error of a call that did not acquire `busyKey`. It lists the keys of `parentSection`, because those reveal
 * a deadlock with another process.
 */
export function createBusyError(
  lock: HeldLock,
  { key, reason, details, blockedBy }: BusyKey,
  parentSection: Section | undefined,
  holder?: LockHolder,
): LockBusyError | LockReentryError {
  const contextKeys = new Set(parentSection?.getChain().flatMap(({ keys }) => keys));
  const idleTransactionAdvice = blockedBy === 'context' ? undefined : describeIdleTransaction(lock, key);
  if (idleTransactionAdvice) lock.runtime.reporter.warnOnce(idleTransactionAdvice);
  const sentences = [
    `${lock.label}: the lock ${formatKeys([key])} is busy ${reason}.`,
    details,
    idleTransactionAdvice,
    holder && `It is held by ${describeHolder(holder)}.`,
    contextKeys.size > 0 && `The caller held ${formatKeys([...contextKeys])} meanwhile.`,
  ];
  const message = `The lock is busy ${reason}.`;
  const allDetails = sentences.filter(Boolean).join(' ');
  if (blockedBy === 'context') return new LockReentryError(message, allDetails, key);
  return new LockBusyError(message, allDetails, key, holder);
}

/** A transaction that ran no statement while the call waited for its lock may have been awaiting the call. */
function describeIdleTransaction(lock: HeldLock, key: string): string | undefined {
  const holder = getRetainedKeys(key, lock)[0]?.holder;
  const isIdle = ({ idleSince }: Transaction): boolean => idleSince <= lock.startTime;
  if (!holder || lock.options.wait === 0 || !getTransactions(holder).values().some(isIdle)) return undefined;
  return (
    `${lock.label} timed out behind an idle transaction that retains the lock of ${holder.label}. If both calls belong ` +
    'to that transaction, run it in locks.scope(), so that the second call re-enters.'
  );
}

function describeHolder({ owner, name, heldFor }: LockHolder): string {
  const callName = name === undefined ? '' : ` in ${JSON.stringify(name)}`;
  return `${JSON.stringify(owner)}${callName}${heldFor === undefined ? '' : `, for ${heldFor} ms so far`}`;
}
