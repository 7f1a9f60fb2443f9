/** Returns the size of a majority. */
export function getQuorumSize(nodeCount: number): number {
  return (nodeCount >> 1) + 1;
}

/** Creates the error for an operation that failed on too many nodes. */
export function createQuorumError(errors: readonly unknown[], nodeCount: number): Error {
  const causes = [...new Set(errors.map((error) => (error as Error).message || String(error)))].join('; ');
  const message = `Redlock has no majority: ${errors.length} of ${nodeCount} nodes failed (${causes})`;
  return new AggregateError(errors, message);
}

/** Receives the outcome of a `QuorumCounter`. */
export interface QuorumHandler {
  resolve(isHeld: boolean): void;
  reject(error: unknown): void;
}

/** Counts the nodes' boolean results, and completes `handler` as soon as the remaining nodes cannot change the outcome. */
export class QuorumCounter {
  private successCount = 0;
  private failureCount = 0;
  private errors?: unknown[];
  private isDecided = false;

  /** @param isAnyResponseSuccess If true, any majority of responses succeeds, unless `false` results preclude a quorum. */
  constructor(
    private readonly nodeCount: number,
    private readonly handler: QuorumHandler,
    private readonly isAnyResponseSuccess: boolean = false,
  ) {}

  resolve(isHeld: boolean): void {
    if (isHeld) this.successCount++;
    else this.failureCount++;
    this.checkQuorum();
  }

  reject(error: unknown): void {
    (this.errors ??= []).push(error);
    this.checkQuorum();
  }

  private checkQuorum(): void {
    if (this.isDecided) return;
    const { nodeCount, successCount, failureCount, errors } = this;
    const quorumSize = getQuorumSize(nodeCount);
    const maxFailureCount = nodeCount - quorumSize;
    const acceptedCount = this.isAnyResponseSuccess ? successCount + failureCount : successCount;
    const pendingCount = nodeCount - successCount - failureCount - (errors?.length ?? 0);
    this.isDecided = true;
    if (failureCount > maxFailureCount) this.handler.resolve(false);
    else if (acceptedCount >= quorumSize) this.handler.resolve(true);
    else if (acceptedCount + pendingCount < quorumSize && failureCount + pendingCount <= maxFailureCount) {
      this.handler.reject(createQuorumError(errors ?? [], nodeCount));
    } else this.isDecided = false;
  }
}
