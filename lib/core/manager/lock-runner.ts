import type { HeldLock } from '../context/held-lock.js';
import type { Section } from '../context/section.js';
import type { LockRequest } from '../contract/lock-request.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { LeasePool } from '../lease/lease-pool.js';
import type { WaitResult } from '../lease/waiter.js';

/** A request that may obtain its keys in another way than by queueing for them. */
export interface ManagedRequest extends LockRequest {
  acquire?(lock: HeldLock, parentSection: Section | undefined): WaitResult;
}

/** The part of the manager that its features use. */
export interface LockRunner {
  readonly runtime: LockRuntime;
  readonly pool: LeasePool;
  /**
   * Acquires the lock of a request that has no body.
   *
   * @returns `undefined` if the lock is busy and the request skips.
   */
  acquire(request: ManagedRequest): Promise<HeldLock | undefined>;
}
