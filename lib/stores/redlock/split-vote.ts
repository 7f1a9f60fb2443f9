import type { AcquireResult, BusyResult, LockHolder } from '../../core/contract/store.js';
import type { NodeGroup } from './node-group.js';

/** The minimum range of the random delay before the next round. */
const MIN_DELAY_RANGE_MS = 10;

/** Longer than the round of a competitor that is further from the nodes, and than its undo. */
const MIN_HOLDER_AGE_MS = 400;

/** Decides whether a single attempt that got no majority is busy, or has met other callers that got none either. */
export class SplitVoteDetector {
  private attemptCount = 0;

  constructor(
    private readonly group: NodeGroup,
    private readonly key: string,
  ) {}

  /** @param startTime The start of the round that ended with `result`. */
  async classify(result: BusyResult, startTime: number): Promise<AcquireResult> {
    const roundMs = performance.now() - startTime;
    const states = await this.group.queryNodes((node) => node.inspect(this.key));
    const holders = states.flatMap((state) => state.holders);
    const minHolderAgeMs = Math.max(MIN_HOLDER_AGE_MS, 4 * roundMs);
    // A stored owner changes with each round, so one that outlasts a round is a holder whose majority we cannot see.
    const isHolder = ({ owner, heldFor = Infinity }: LockHolder): boolean =>
      heldFor >= minHolderAgeMs || holders.filter((other) => other.owner === owner).length >= this.group.quorumSize;
    if (holders.some(isHolder) || states.some(({ waiting }) => waiting > 0)) return result;

    const retryAfterMs = Math.random() * Math.max(MIN_DELAY_RANGE_MS, 2 * roundMs) * ++this.attemptCount;
    return { status: 'retry-later', retryAfterMs, reason: 'The votes of the Redlock nodes are split between callers' };
  }
}
