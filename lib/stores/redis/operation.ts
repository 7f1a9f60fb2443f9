import slotOf from 'cluster-key-slot';
import type { ClaimRequest } from '../../core/contract/store.js';
import type { RawResult } from './reply.js';

/** The stored values for how a waiter learns that its key is available. */
export const WAIT_MODE = { none: 'never', polling: 'polls', notification: 'hears', directGrant: 'accepts' } as const;

/** A value of `WAIT_MODE`. */
export type WaitMode = (typeof WAIT_MODE)[keyof typeof WAIT_MODE];

/** Adds operations to the next batch of one Redis deployment. */
export interface OperationQueue {
  submit(operation: Operation, weight?: number): void;
}

/** What a command needs from the node that runs it. */
export interface CommandContext extends OperationQueue {
  readonly waitMode: WaitMode;
  /** Checks the subscriber connection, after a notification may have been missed. */
  pingSubscriber(): void;
}

/** The client-side state of a claim on one Redis deployment. */
export interface ClaimState {
  readonly request: ClaimRequest;
  /** Orders Redlock's waiters identically on all nodes. */
  readonly queuePosition?: string;
  /** The stored owner, to which Redlock appends its round number. */
  owner: string;
  phase: 'acquiring' | 'queued' | 'woken' | 'released';
  /** The last token of the grant, or 0. */
  lastToken: number;
  grantTime: number;
  /** The epoch in which the server last had the lease. A lease that is missing in that epoch was ended deliberately. */
  epoch: number;
  /** True if the last renewal ran in another epoch and did not find the lease. */
  isRestorable: boolean;
  /** True if the claim has been queued, so the key is probably contended. */
  hasWaited: boolean;
  outcomeUnknownUntil: number;
  /** The node that received the last `acquire`. */
  node?: CommandContext;
}

/** Receives the outcome of an operation. `Promise.withResolvers()` returns one. */
export interface OperationHandler<Result> {
  resolve(result: Result, operation: Operation): void;
  reject(error: unknown, operation: Operation): void;
}

/** How one kind of operation is encoded, and how its result is applied. */
export interface Command<Result, Claim extends ClaimState | undefined = ClaimState> {
  /** Returns the verb and its arguments as a JSON array. */
  encode(operation: Operation<Result, Claim>, node: CommandContext): string;
  /** Resolves the operation, or submits a follow-up that will. */
  complete(operation: Operation<Result, Claim>, result: RawResult, epoch: number, node: CommandContext): void;
  /** True if the operation will probably start or extend a lease, so `WAIT` is sent in the same round trip. */
  isLeaseExpected?(operation: Operation<Result, Claim>): boolean;
  /** True if `result` is a lease, which is valid only after the replicas have acknowledged it. */
  isLease?(result: RawResult): boolean;
  /** True if the operation can probably take the script's uncontended path. */
  isUncontended?(operation: Operation<Result, Claim>): boolean;
  /** If this is set, an obsolete operation resolves to it instead of being resent. */
  readonly obsoleteResult?: Result;
  /** Returns the result that replaces `error`, if there is one. */
  recover?(error: unknown): Result | undefined;
}

/** One command on one key, from its submission to its result. */
export class Operation<Result = unknown, Claim extends ClaimState | undefined = ClaimState | undefined> {
  /** The time at which it was first sent. */
  startTime = 0;
  /** True if an earlier copy got no response, and so may have run. */
  isResent = false;
  private cachedSlot = -1;

  /** @param argument The previous owner for `reassign`, or the encoded arguments of a query. */
  constructor(
    readonly command: Command<Result, Claim>,
    readonly redisKey: string,
    readonly owner: string,
    readonly claim: Claim,
    readonly handler: OperationHandler<Result>,
    readonly minHoldMs: number = 0,
    readonly tokenCount: number = 1,
    readonly argument: string = '',
  ) {}

  /** The hash slot of the key. */
  get slot(): number {
    return this.cachedSlot < 0 ? (this.cachedSlot = slotOf(this.redisKey)) : this.cachedSlot;
  }

  /** True if the claim has since been released, or Redlock has started another round. */
  get isObsolete(): boolean {
    return this.claim !== undefined && (this.claim.phase === 'released' || this.claim.owner !== this.owner);
  }

  resolve(result: Result): void {
    this.handler.resolve(result, this);
  }

  fail(error: unknown): void {
    const result = this.command.recover?.(error);
    if (result === undefined) this.handler.reject(error, this);
    else this.resolve(result);
  }

  /** @returns True if the operation was obsolete. It is then resolved, and must not be resent. */
  cancelIfObsolete(): boolean {
    const { obsoleteResult } = this.command;
    if (obsoleteResult === undefined || !this.isObsolete) return false;
    this.resolve(obsoleteResult);
    return true;
  }

  /** Records that a copy of the operation got no response, and can take effect until `deadline`. */
  markOutcomeUnknown(deadline: number): void {
    this.isResent = true;
    if (this.claim) this.claim.outcomeUnknownUntil = Math.max(this.claim.outcomeUnknownUntil, deadline);
  }
}

/** The handler of an operation whose outcome is not needed. */
export const IGNORE_OUTCOME: OperationHandler<unknown> = { resolve: () => {}, reject: () => {} };

/** Fails each of `operations` with `error`. */
export function failOperations(operations: readonly Operation[], error: unknown): void {
  for (const operation of operations) operation.fail(error);
}
