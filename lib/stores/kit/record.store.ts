import {
  type AcquireResult,
  type Claim,
  getClientId,
  type LockState,
  type LockStore,
  type StoreConnection,
  type StoreContext,
  type ClaimRequest,
} from '../../core/contract/store.js';
import { LockUsageError } from '../../errors.js';
import { parseRecord } from './key-record.js';
import { KeyState } from './key-state.js';
import { acquire, forceRelease, reassign, release, renew } from './operations.js';
import type { RecordTable } from './record-table.js';
import { RecordWriter } from './record-writer.js';
import { RequestQueue } from './request-queue.js';
import { Reservations } from './reservations.js';
import { Sweeper } from './sweeper.js';
import { MAX_BATCH_KEYS, FIRST_KEY, TableClient } from './table-client.js';

/** Limits a table's keys to 2,048 bytes. */
const MAX_PREFIX_BYTES = 1_024;

/**
 * A full store on any database that can read a record with its own time, and write it if it is unchanged.
 *
 * @example
 * LockModule.forRoot({ store: new RecordLockStore(() => myTable) })
 */
export class RecordLockStore implements LockStore {
  /** A private field, so that logging the module's options exposes no credentials. */
  readonly #open: (context: StoreContext) => RecordTable;

  /** @param open Returns one app's table. It must return immediately, even if the server is down. */
  constructor(open: (context: StoreContext) => RecordTable) {
    if (typeof open !== 'function')
      throw new LockUsageError('RecordLockStore: "open" must be a function that returns a RecordTable.');
    this.#open = open;
  }

  /** Opens the store for one app. `LockModule` calls this. */
  connect(context: StoreContext): StoreConnection {
    if (Buffer.byteLength(context.prefix) > MAX_PREFIX_BYTES) {
      throw new LockUsageError(`On this store the option "prefix" must be at most ${MAX_PREFIX_BYTES} bytes long.`);
    }
    return new RecordConnection(this.#open(context), context);
  }
}

class RecordConnection implements StoreConnection {
  private readonly prefix: string;
  private readonly client: TableClient;
  private readonly sweeper: Sweeper;
  private readonly writer: RecordWriter;
  private readonly queue: RequestQueue;

  constructor(
    private readonly table: RecordTable,
    context: StoreContext,
  ) {
    const { prefix, storeTimeout, clientId } = context;
    this.prefix = prefix;
    this.client = new TableClient(table, storeTimeout);
    this.sweeper = new Sweeper(this.client, context);
    this.writer = new RecordWriter(this.client, this.sweeper, new Reservations(this.client, clientId), storeTimeout);
    const wake = (owner: string): void => void (getClientId(owner) === clientId && context.wake(owner));
    // The core extends `storeTimeout` after an event-loop stall, so the queue timeout is longer.
    this.queue = new RequestQueue((batch) => this.writer.storeBatch(batch), wake, 2 * storeTimeout);
  }

  createClaim(request: ClaimRequest): Claim {
    return new RecordClaim(this.queue, this.prefix + request.key, request);
  }

  forceRelease(key: string, owner: string): Promise<boolean> {
    return this.queue.add(this.prefix + key, forceRelease(owner));
  }

  async inspect(key: string): Promise<LockState> {
    const [state] = await this.readStates([this.prefix + key]);
    return state.inspect();
  }

  async *list(start: string): AsyncGenerator<string[]> {
    const fullPrefix = this.prefix + start;
    for (let next = fullPrefix || FIRST_KEY; ;) {
      const keys = (await this.client.keys(next, MAX_BATCH_KEYS)).filter((key) => key.startsWith(fullPrefix));
      const states = await this.readStates(keys);
      yield keys.filter((_key, index) => states[index].isHeld).map((key) => key.slice(this.prefix.length));
      if (keys.length < MAX_BATCH_KEYS) return;
      next = keys[MAX_BATCH_KEYS - 1] + FIRST_KEY;
    }
  }

  async close(): Promise<void> {
    this.writer.close();
    await this.sweeper.close();
    await this.table.close?.();
  }

  private async readStates(keys: string[]): Promise<KeyState[]> {
    const { snapshot, records } = await this.client.read(keys);
    return keys.map((key) => new KeyState(parseRecord(records.get(key)), snapshot.now));
  }
}

/** A claim has no client-side state: the key's record holds all of it. */
class RecordClaim implements Claim {
  constructor(
    private readonly queue: RequestQueue,
    private readonly key: string,
    private readonly request: ClaimRequest,
  ) {}

  acquire(minHoldMs: number, tokenCount: number): Promise<AcquireResult> {
    return this.queue.add(this.key, acquire(this.request, minHoldMs, tokenCount));
  }

  renew(minHoldMs: number): Promise<boolean> {
    return this.queue.add(this.key, renew(this.request, minHoldMs));
  }

  release(minHoldMs: number): Promise<boolean> {
    return this.queue.add(this.key, release(this.request.owner, minHoldMs));
  }

  reassign(previousOwner: string, minHoldMs: number): Promise<AcquireResult> {
    return this.queue.add(this.key, reassign(previousOwner, this.request, minHoldMs));
  }

  [Symbol.dispose](): void {}
}
