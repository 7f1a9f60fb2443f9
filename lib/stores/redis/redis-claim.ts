import type { AcquireResult, Claim, ClaimRequest } from '../../core/contract/store.js';
import type { ChurnMap } from '../../util/churn-map.js';
import { RENEWAL_WEIGHT } from '../kit/batcher.js';
import { COMMANDS } from './commands.js';
import type { MinHolds } from './min-holds.js';
import {
  type ClaimState,
  type Command,
  type CommandContext,
  Operation,
  type OperationHandler,
  type OperationQueue,
} from './operation.js';

/** A claim on one Redis deployment. The `send` methods complete a handler, so Redlock needs no promise for each node. */
export class RedisClaim implements Claim, ClaimState {
  owner: string;
  phase: ClaimState['phase'] = 'acquiring';
  lastToken = 0;
  grantTime = 0;
  epoch = 0;
  isRestorable = false;
  hasWaited = false;
  outcomeUnknownUntil = 0;
  node?: CommandContext;

  constructor(
    readonly client: OperationQueue & { readonly claims: ChurnMap<string, ClaimState>; readonly minHolds: MinHolds },
    readonly request: ClaimRequest,
    readonly redisKey: string,
    readonly queuePosition?: string,
  ) {
    this.owner = request.owner;
  }

  acquire(minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    const handler = Promise.withResolvers<AcquireResult>();
    this.sendAcquire(handler, minHoldMs, tokenCount);
    return handler.promise;
  }

  reassign(previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    const handler = Promise.withResolvers<AcquireResult>();
    this.sendAcquire(handler, minHoldMs, 1, previousOwner);
    return handler.promise;
  }

  renew(minHoldMs: number): Promise<boolean> {
    const handler = Promise.withResolvers<boolean>();
    this.sendRenew(handler, minHoldMs);
    return handler.promise;
  }

  release(minHoldMs: number): Promise<boolean> {
    const handler = Promise.withResolvers<boolean>();
    this.sendRelease(handler, minHoldMs);
    return handler.promise;
  }

  [Symbol.dispose](): void {
    const { claims } = this.client;
    if (claims.get(this.request.owner) === this) claims.delete(this.request.owner);
  }

  /** Sends `acquire`, or `reassign` if `previousOwner` is given. */
  sendAcquire(
    handler: OperationHandler<AcquireResult>,
    minHoldMs: number,
    tokenCount: number,
    previousOwner?: string,
  ): void {
    if (this.phase === 'released') this.phase = 'acquiring';
    const command = previousOwner === undefined ? COMMANDS.acquire : COMMANDS.reassign;
    this.client.submit(this.createOperation(command, handler, minHoldMs, tokenCount, previousOwner));
  }

  sendRenew(handler: OperationHandler<boolean>, minHoldMs: number): void {
    this.client.submit(this.createOperation(COMMANDS.renew, handler, minHoldMs), RENEWAL_WEIGHT);
  }

  sendRelease(handler: OperationHandler<boolean>, minHoldMs: number): void {
    this.phase = 'released';
    if (minHoldMs > 0) this.client.minHolds.add(this, minHoldMs);
    this.client.submit(this.createOperation(COMMANDS.release, handler, minHoldMs));
  }

  /** Creates an operation for the current `owner`, without submitting it. */
  createOperation<Result>(
    command: Command<Result>,
    handler: OperationHandler<Result>,
    minHoldMs?: number,
    tokenCount?: number,
    argument?: string,
  ): Operation {
    const { redisKey, owner } = this;
    return new Operation<Result, ClaimState>(command, redisKey, owner, this, handler, minHoldMs, tokenCount, argument);
  }
}
