import type { AsyncLocalStorage } from 'node:async_hooks';
import { hintStorage } from '../../util/async-context.js';
import { type ExpiringList, getItems, prependItem } from '../../util/expiring-list.js';
import { HeldLock } from './held-lock.js';
import { getEndedSection, type Section } from './section.js';
import { getTransactions, type Transaction } from './transaction.js';

/** Made by a method that begins a transaction. The driver assigns `transaction` when it begins one in that context. */
export interface BeginHint {
  /** The package of that method. */
  readonly source?: string;
  transaction?: Transaction;
  isPending: boolean;
}

/** An earlier call of the async context, which identifies transactions that the context may be in. */
export type TransactionHint = BeginHint | HeldLock;

/**
 * What earlier calls have passed to their caller with `enterWith`. That also reaches a synchronous caller which did not
 * await them, so a hint is never proof.
 */
interface ContextHints {
  readonly transactionHints?: ExpiringList<TransactionHint>;
  /** The locks of `acquire` and `resume`, which have no section. */
  readonly handles?: ExpiringList<HeldLock>;
  /** The ended section in whose context `transactionHints` was extended last. */
  readonly endedSection?: Section;
}

const storage = hintStorage as AsyncLocalStorage<ContextHints | undefined>;

/** False until a driver has run a statement, so that an app without a database pays nothing for hints. */
let areCallHintsEnabled = false;

/** Makes each locked call from now on leave a hint. */
export function enableCallHints(): void {
  areCallHintsEnabled = true;
}

/** Returns the hints of the async context. Work that outlasts a section does not inherit that section's hints. */
export function getTransactionHints(): ExpiringList<TransactionHint> | undefined {
  const hints = storage.getStore();
  return hints && hints.endedSection === getEndedSection() ? hints.transactionHints : undefined;
}

/** Passes the call of `lock` to the rest of the caller's async context. */
export function addCallHint(lock: HeldLock): void {
  const { isInternal, isLongLived } = lock.request;
  const hasBody = lock.request.runBody !== undefined;
  if (hasBody ? !areCallHintsEnabled : isInternal || isLongLived) return;
  let handles = storage.getStore()?.handles;
  if (!hasBody) {
    // A handle that is not yet granted cannot have been awaited by this context: it belongs to a parallel branch.
    while (handles?.item.state === 'acquiring') handles = handles.rest;
    handles = prependItem(handles, lock, ({ state }) => state === 'retained' || state === 'released');
  }
  addHint(lock, handles);
}

/** Passes a new hint to the rest of the caller's async context. */
export function addBeginHint(source?: string): BeginHint {
  const hint = { source, isPending: true };
  addHint(hint, storage.getStore()?.handles);
  return hint;
}

/** Assigns `transaction` to the pending hints of the async context, or else to a new one. */
export function assignBeginHint(transaction: Transaction): void {
  const pendingHints: BeginHint[] = [];
  for (const hint of getItems(getTransactionHints())) {
    // One library may begin through another. A second hint from the same one belongs to a parallel branch.
    if (hint instanceof HeldLock || !hint.isPending || pendingHints.some(({ source }) => source === hint.source)) break;
    pendingHints.push(hint);
  }
  for (const hint of pendingHints.length > 0 ? pendingHints : [addBeginHint()]) {
    hint.transaction = transaction;
    hint.isPending = false;
  }
}

/** True if one of `hints` refers to `transaction`, and no later one begins another in the same database. */
export function isHinted(transaction: Transaction, hints: ExpiringList<TransactionHint> | undefined): boolean {
  for (const hint of getItems(hints)) {
    if (hint instanceof HeldLock ? getTransactions(hint).has(transaction) : hint.transaction === transaction)
      return true;
    if (!(hint instanceof HeldLock) && !isExpired(hint) && hint.transaction?.databaseId === transaction.databaseId)
      break;
  }
  return false;
}

/** Makes the transaction that the async context has begun last retain a handle, unless that has a hint of its own. */
export function addHandleToBegunTransaction(handle: HeldLock): void {
  const beginHint = getItems(getTransactionHints()).find((hint): hint is BeginHint => !(hint instanceof HeldLock));
  if (beginHint?.transaction && !getItems(getHandles()).some((each) => each === handle)) {
    beginHint.transaction.addLock(handle);
  }
}

/** Returns the handles that the async context has acquired. Some may have been released. */
export function getHandles(): ExpiringList<HeldLock> | undefined {
  return storage.getStore()?.handles;
}

/** Removes all hints from the rest of the async context, which serves an incoming request. */
export function clearHints(): void {
  if (storage.getStore()) storage.enterWith(undefined);
}

function addHint(hint: TransactionHint, handles: ContextHints['handles']): void {
  const transactionHints = prependItem(getTransactionHints(), hint, isExpired);
  storage.enterWith({ transactionHints, handles, endedSection: getEndedSection() });
}

function isExpired(hint: TransactionHint): boolean {
  return hint instanceof HeldLock ? hint.state === 'released' : (hint.transaction?.hasEnded ?? !hint.isPending);
}
