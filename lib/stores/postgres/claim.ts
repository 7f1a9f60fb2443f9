import type { AcquireResult, Claim, ClaimRequest } from '../../core/contract/store.js';

/** The operations of a connection to which its claims delegate. */
export interface ClaimOperations {
  acquire(claim: PostgresClaim, minHoldMs: number, tokenCount: number): Promise<AcquireResult>;
  reassign(claim: PostgresClaim, previousOwner: string, minHoldMs: number): Promise<AcquireResult>;
  renew(claim: PostgresClaim, minHoldMs: number): Promise<boolean>;
  release(claim: PostgresClaim, minHoldMs: number): Promise<boolean>;
  disposeClaim(claim: PostgresClaim): void;
}

/** The client-side state of one claim. */
export class PostgresClaim implements Claim {
  outcomeUnknownUntil = 0;
  isDisposed = false;
  /** The number of waiters ahead in the last response, and the time at which it last changed. */
  queueIndex = -1;
  queueIndexTime = 0;
  /** The timer of a `standby` hint, and the time at which it fires. */
  wakeTimer: NodeJS.Timeout | undefined;
  wakeTime = Infinity;

  constructor(
    private readonly operations: ClaimOperations,
    readonly request: ClaimRequest,
  ) {}

  acquire(minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    return this.operations.acquire(this, minHoldMs, tokenCount);
  }

  reassign(previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    return this.operations.reassign(this, previousOwner, minHoldMs);
  }

  renew(minHoldMs: number): Promise<boolean> {
    return this.operations.renew(this, minHoldMs);
  }

  release(minHoldMs: number): Promise<boolean> {
    return this.operations.release(this, minHoldMs);
  }

  [Symbol.dispose](): void {
    this.isDisposed = true;
    this.operations.disposeClaim(this);
  }
}
