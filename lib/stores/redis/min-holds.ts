import { IGNORE_OUTCOME, type OperationHandler } from './operation.js';

interface ReleasedClaim {
  sendRelease(handler: OperationHandler<boolean>, minHoldMs: number): void;
}

const MIN_CLEANUP_SIZE = 64;

/** The released claims whose `minHold` has not ended. It has no timers, so it keeps no process alive. */
export class MinHolds {
  private readonly endTimesByClaim = new Map<ReleasedClaim, number>();
  private cleanupSize = MIN_CLEANUP_SIZE;

  add(claim: ReleasedClaim, minHoldMs: number): void {
    this.endTimesByClaim.getOrInsert(claim, performance.now() + minHoldMs);
    if (this.endTimesByClaim.size >= this.cleanupSize) this.removeExpired();
  }

  /** Repeats each release, which restores the rest of its `minHold` on a server that has lost it. */
  restore(): void {
    this.removeExpired();
    for (const [claim, endTime] of this.endTimesByClaim) {
      claim.sendRelease(IGNORE_OUTCOME, Math.max(1, Math.ceil(endTime - performance.now())));
    }
  }

  private removeExpired(): void {
    const now = performance.now();
    for (const [claim, endTime] of this.endTimesByClaim) if (endTime <= now) this.endTimesByClaim.delete(claim);
    this.cleanupSize = Math.max(MIN_CLEANUP_SIZE, 2 * this.endTimesByClaim.size);
  }
}
