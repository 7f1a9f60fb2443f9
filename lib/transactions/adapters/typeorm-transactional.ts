import type { HeldKey } from '../../core/context/held-lock.js';
import { getScope } from '../../core/context/scope.js';
import { getCurrentSection } from '../../core/context/section.js';
import { createBusyError } from '../../core/manager/busy-error.js';

/** typeorm-transactional is compiled to ES5, which hides its awaits. Its callback is recognized by a function that it calls. */
export function isTypeOrmTransactionalCallback(value: unknown): boolean {
  return typeof value === 'function' && value.toString().includes('setEntityManagerByDataSourceName');
}

/**
 * Delays a new transaction inside a call that re-entered another transaction's lock by context alone. Otherwise a
 * listener with `REQUIRES_NEW` would read the rows that the emitter's transaction is about to overwrite.
 *
 * @returns `undefined` if the async context has no such call.
 */
export function waitForContextCommit(): Promise<void> | undefined {
  const heldKey = getCurrentSection()
    ?.getChain()
    .flatMap(({ lock }) => lock?.heldKeys ?? [])
    .find(({ parent }) => parent?.holder.state === 'retained' && getScope(parent.holder)?.allowsContextReentry);
  return heldKey && waitForCommit(heldKey);
}

async function waitForCommit({ key, holder, parent }: HeldKey): Promise<void> {
  const retainedLock = (parent as HeldKey).holder;
  const { timers, settings, reporter } = holder.runtime;
  const parentSection = getCurrentSection();
  await timers.waitAtMost(holder.options.wait || settings.wait, retainedLock.waitUntilEnded());
  if (!retainedLock.isHeld) return;
  const reason =
    `in a transaction that has not ended, whose writes the new one in ${holder.label} would not see. ` +
    'If the first waits for the second, take the lock around both';
  throw reporter.reportError(createBusyError(holder, { key, reason, blockedBy: 'context' }, parentSection), holder);
}
