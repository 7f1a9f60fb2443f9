import type { ClaimOperation } from './claim-operation.js';

type Action = 'acquire' | 'reassign' | 'renew' | 'release';

interface Operation {
  readonly action: Action;
  readonly claim: ClaimOperation;
}

interface Pending extends Operation {
  readonly done: Promise<void>;
}

/** An operation takes several round trips. This runs those on one key in the order of the calls, where that matters. */
export class OperationOrder {
  private readonly byKey = new Map<string, Set<Pending>>();

  /** Runs `task` when the earlier operations that could change its outcome are done. */
  run<T>(action: Action, claim: ClaimOperation, task: () => Promise<T>): Promise<T> {
    const keyOperations = this.byKey.get(claim.key) ?? new Set();
    const earlier = [...keyOperations].filter((other) => mustPrecede(other, { action, claim }));
    const outcome = Promise.all(earlier.map(({ done }) => done)).then(task);

    const end = (): void => {
      keyOperations.delete(pending);
      if (keyOperations.size === 0) this.byKey.delete(claim.key);
    };
    const pending: Pending = { action, claim, done: outcome.then(end, end) };
    this.byKey.set(claim.key, keyOperations.add(pending));
    return outcome;
  }
}

/** Readers run in parallel. So do the claims of a semaphore, except that an acquire waits for an earlier release. */
function mustPrecede(earlier: Operation, { action, claim }: Operation): boolean {
  if (earlier.claim.owner === claim.owner || earlier.action === 'reassign' || action === 'reassign') return true;
  if (earlier.action === 'renew' || action === 'renew') return false;
  if (earlier.claim.mode !== claim.mode || earlier.claim.permits !== claim.permits) return true;
  if (claim.mode === 'shared') return false;
  return claim.permits === 1 || (earlier.action === 'release' && action === 'acquire');
}
