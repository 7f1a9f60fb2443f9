import type { Connection } from './connection.js';
import { encodeBatch, encodeCrossSlotBatch } from './encoding.js';
import type { Endpoint } from './endpoint.js';
import { getErrorCode, isReadOnlyError } from './errors.js';
import type { NodeOptions } from './node-options.js';
import type { CommandContext, Operation } from './operation.js';
import type { Reconnector } from './reconnector.js';
import type { Acknowledgement, Replication } from './replication.js';
import { isKeyRejected, isNotRun, type RawResult, type ScriptReply } from './reply.js';
import { BATCH_SCRIPT, callScript, CROSS_SLOT_SCRIPT } from './script-call.js';
import type { ServerClock } from './server-clock.js';

/** How a batch is sent. */
interface SendOptions {
  /** The batch follows a Cluster's `ASK` redirection. */
  readonly isAsking?: boolean;
  /** The server replied `NOSCRIPT`. */
  readonly isSourceRequired?: boolean;
  /** The voucher of the batch's slot. The node's epoch has been read since it was issued. */
  readonly voucher?: string;
  /** The operations are uncontended and in different slots. False if the cross-slot script has been tried. */
  readonly isCrossSlot?: boolean;
}

/** What the sender needs from its node. */
interface SenderNode extends CommandContext {
  readonly options: NodeOptions;
  readonly clock: ServerClock;
  readonly reconnector: Reconnector;
  readonly replication: Replication;
  readonly endpoint: Endpoint;
  readonly epoch: number;
  checkEpoch(): Promise<void>;
}

const DEFAULT_SEND_OPTIONS: SendOptions = {};

/** With fewer slots, one script for each is as cheap as the cross-slot script, and never needs a second round trip. */
const MIN_CROSS_SLOT_BATCH_SIZE = 6;

/** How long the cross-slot script is disabled after an endpoint has rejected it. */
const CROSS_SLOT_COOLDOWN_MS = 10_000;

/** Runs operations on one node, and resends them until they complete or time out. */
export class Sender {
  private crossSlotResumeTime = 0;

  constructor(private readonly node: SenderNode) {}

  send(operations: Operation[], options: SendOptions = DEFAULT_SEND_OPTIONS): void {
    const { reconnector, endpoint } = this.node;
    const { connection } = reconnector;
    if (!connection) {
      reconnector.waitForConnection(operations[0].startTime).then(
        () => this.send(operations, options),
        (error: unknown) => this.node.options.onFailure(operations, error),
      );
    } else if (operations.length === 1 || endpoint.scope === 'any') {
      this.sendBatch(connection, operations, options);
    } else {
      connection.pipeline(() => this.sendPartitioned(connection, operations, options));
    }
  }

  /** Resends the operations that are not obsolete, or fails them with `error` after `storeTimeout`. */
  private resend(operations: Operation[], error: unknown, options?: SendOptions): void {
    const remaining = operations.filter((operation) => !operation.cancelIfObsolete());
    if (remaining.length === 0) return;
    const isTimedOut = performance.now() - remaining[0].startTime > this.node.options.context.storeTimeout;
    if (isTimedOut) this.node.options.onFailure(remaining, error);
    else this.send(remaining, options);
  }

  /** Sends operations that the endpoint does not accept in one script. */
  private sendPartitioned(connection: Connection, operations: Operation[], options: SendOptions): void {
    if (this.node.endpoint.scope === 'first-key') {
      return operations.forEach((operation) => this.sendBatch(connection, [operation], options));
    }
    const batchesBySlot = Map.groupBy(operations, ({ slot }) => slot);
    const canCrossSlots =
      options === DEFAULT_SEND_OPTIONS &&
      batchesBySlot.size >= MIN_CROSS_SLOT_BATCH_SIZE &&
      performance.now() > this.crossSlotResumeTime;
    const crossSlotBatch: Operation[] = [];
    for (const batch of batchesBySlot.values()) {
      const [first] = batch;
      if (canCrossSlots && batch.length === 1 && first.command.isUncontended?.(first)) crossSlotBatch.push(first);
      else this.sendBatch(connection, batch, options);
    }
    if (crossSlotBatch.length > 0) this.sendBatch(connection, crossSlotBatch, { isCrossSlot: true });
  }

  /** Selects the script for `batch`, and calls it. */
  private callBatchScript(
    connection: Connection,
    batch: Operation[],
    { isCrossSlot, voucher = '', isSourceRequired = false }: SendOptions,
    now: number,
  ): Promise<ScriptReply> {
    const { node } = this;
    const { names, slotUseTimes } = node.options;
    const deadline = String(node.clock.computeDeadline(now));
    let args: string[];
    if (node.endpoint.scope === 'slot') {
      for (const operation of batch) slotUseTimes.set(operation.slot, now);
      const epoch = String(node.epoch);
      args = isCrossSlot
        ? encodeCrossSlotBatch(batch, [deadline, epoch, names.prefix], node)
        : encodeBatch(batch, names.getMetadataKeys(batch[0].slot), [deadline, epoch, voucher], node);
    } else {
      args = encodeBatch(batch, names.metadataKeys, [deadline, '', ''], node);
    }
    return callScript(connection, isCrossSlot ? CROSS_SLOT_SCRIPT : BATCH_SCRIPT, args, isSourceRequired);
  }

  private sendBatch(connection: Connection, batch: Operation[], options: SendOptions): void {
    const { node } = this;
    const sendTime = performance.now();
    const localDeadline = node.clock.computeLocalDeadline(sendTime);
    if (options.isAsking) connection.call('asking').catch(() => {});
    const pendingReply = this.callBatchScript(connection, batch, options, sendTime);
    const isLeaseExpected = batch.some((operation) => operation.command.isLeaseExpected?.(operation));
    let acknowledgement = isLeaseExpected ? node.replication.acknowledge(connection) : undefined;
    pendingReply.then(
      (reply) => {
        node.clock.update(reply[batch.length] as number, sendTime);
        const readOnlyMessage = reply.find(isReadOnlyError);
        if (readOnlyMessage) {
          // A new connection gets the new primary from Sentinel or DNS.
          connection.end(new Error(readOnlyMessage));
          return this.resend(batch, connection.endReason);
        }
        if (!isLeaseExpected && batch.some((operation, index) => isLease(operation, reply[index]))) {
          acknowledgement = node.replication.acknowledge(connection);
        }
        this.completeBatch(connection, batch, reply, options, acknowledgement);
      },
      (error: Error) => this.onBatchError(connection, batch, error, options, localDeadline),
    );
  }

  private onBatchError(
    connection: Connection,
    batch: Operation[],
    error: Error,
    options: SendOptions,
    localDeadline: number,
  ): void {
    if (isReadOnlyError(error.message)) connection.end(error);
    const isScriptMissing = getErrorCode(error) === 'NOSCRIPT';
    if (connection.endReason) {
      for (const operation of batch) operation.markOutcomeUnknown(localDeadline);
      this.resend(batch, error);
    } else if (options.isCrossSlot) {
      // The error may concern only the first key's slot, and the script may have run in part.
      if (isScriptMissing) connection.loadedScripts.delete(CROSS_SLOT_SCRIPT);
      else for (const operation of batch) operation.markOutcomeUnknown(localDeadline);
      this.resend(batch, error, { isCrossSlot: false });
    } else if (isScriptMissing) {
      this.resend(batch, error, { ...options, isSourceRequired: true });
    } else {
      this.node.options.onFailure(batch, error);
    }
  }

  private completeBatch(
    connection: Connection,
    batch: Operation[],
    reply: ScriptReply,
    options: SendOptions,
    acknowledgement?: Acknowledgement,
  ): void {
    const epoch = reply[batch.length + 1] as number;
    let leases: [Operation, RawResult][] | undefined;
    let skippedOperations: Operation[] | undefined;
    let voucher: string | undefined;
    batch.forEach((operation, index) => {
      const result = reply[index];
      if (typeof result === 'string') {
        operation.fail(new Error(result));
      } else if (isNotRun(result)) {
        (skippedOperations ??= []).push(operation);
        voucher ??= result[1];
      } else if (acknowledgement && isLease(operation, result)) {
        (leases ??= []).push([operation, result]);
      } else {
        operation.command.complete(operation, result, epoch, this.node);
      }
    });
    // The first key is declared, so only the others show whether the endpoint allows undeclared keys.
    if (options.isCrossSlot && batch.length > 1 && reply.slice(1, -2).every(isKeyRejected)) {
      this.crossSlotResumeTime = performance.now() + CROSS_SLOT_COOLDOWN_MS;
    }
    if (skippedOperations) this.resendSkipped(skippedOperations, { ...options, isCrossSlot: false, voucher });
    if (leases) void this.completeAfterReplication(connection, leases, epoch, acknowledgement);
  }

  private resendSkipped(operations: Operation[], options: SendOptions): void {
    if (options.voucher === undefined) {
      return this.resend(operations, new Error('The request reached Redis after its deadline'), options);
    }
    this.node.checkEpoch().then(
      () => this.resend(operations, new Error('Redis did not initialize the hash slot within storeTimeout'), options),
      (error: unknown) => {
        if (this.node.reconnector.connection) this.node.options.onFailure(operations, error);
        else this.resend(operations, error);
      },
    );
  }

  private async completeAfterReplication(
    connection: Connection,
    leases: [Operation, RawResult][],
    epoch: number,
    acknowledgement?: Acknowledgement,
  ): Promise<void> {
    const { node } = this;
    const error = await acknowledgement;
    const operations = leases.map(([operation]) => operation);
    if (connection.endReason) this.resend(operations, connection.endReason);
    else if (!error)
      for (const [operation, result] of leases) operation.command.complete(operation, result, epoch, node);
    else if (node.replication.canRetryWait(operations[0].startTime)) this.resend(operations, error);
    else node.options.onFailure(operations, error);
  }
}

function isLease({ command }: Operation, result: RawResult): boolean {
  return typeof result !== 'string' && command.isLease?.(result) === true;
}
