/** The maximum weight of a batch. It is small enough that the server processes one batch while Node fills the next. */
const MAX_BATCH_WEIGHT = 64;

/** No caller waits for a renewal, so renewals are sent in fewer and larger batches. */
export const RENEWAL_WEIGHT = 1 / 8;

/** Collects the operations of one event loop iteration, so that a store can send them as one request. */
export class Batcher<Operation> {
  private readonly operations: Operation[] = [];
  private batchWeight = 0;
  private operationCountInIteration = 0;
  /** True if the last non-empty iteration had one operation. The next one is then sent before its iteration ends. */
  private isLoadLow = false;

  constructor(private readonly sendBatch: (operations: Operation[]) => void) {}

  /** Adds `operation` to the current batch, and sends the batch immediately if it is full. */
  add(operation: Operation, weight: number = 1): void {
    this.operations.push(operation);
    this.batchWeight += weight;
    if (this.operationCountInIteration++ === 0) {
      setImmediate(this.endIteration);
      if (this.isLoadLow) process.nextTick(this.flush);
    }
    if (this.batchWeight >= MAX_BATCH_WEIGHT) this.flush();
  }

  private readonly endIteration = (): void => {
    this.isLoadLow = this.operationCountInIteration === 1;
    this.operationCountInIteration = 0;
    this.flush();
  };

  private readonly flush = (): void => {
    if (this.operations.length === 0) return;
    this.batchWeight = 0;
    this.sendBatch(this.operations.splice(0));
  };
}
