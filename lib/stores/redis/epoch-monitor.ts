import { setImmediate as waitForImmediate } from 'node:timers/promises';
import type { Connection } from './connection.js';
import type { ScriptReply } from './reply.js';
import { BATCH_SCRIPT, runScript, type Shard } from './script-call.js';
import type { ServerClock } from './server-clock.js';

/** The batch script's arguments for one `checkEpoch`, on a shard that keeps its own epoch. */
const CHECK_EPOCH_ARGUMENTS = ['0', '', '', '["checkEpoch"]', '1', ''];

/** Monitors the epochs of the servers behind one address. A new epoch means that data may have been lost. */
export class EpochMonitor {
  /** The epoch of the first shard, which a node's slots take as theirs. */
  epoch = 0;
  private knownEpochs?: number[];
  private scheduledCheck?: Promise<void>;

  constructor(
    private readonly clock: ServerClock,
    private readonly onChange: () => void,
  ) {}

  /** Reads the epochs, and begins one on each server that has none or has been replaced. */
  async check(connection: Connection, shards: readonly Shard[]): Promise<void> {
    const reads = shards.map((shard) => this.readEpoch(connection, shard));
    // A shard that is down must not hide that another has restarted.
    const outcomes = await Promise.allSettled(reads);
    const epochs = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? outcome.value : []));
    const { knownEpochs } = this;
    const isComplete = epochs.length === shards.length;
    if (isComplete) this.epoch = epochs[0] ?? 0;
    this.knownEpochs = isComplete ? epochs : knownEpochs && [...new Set([...knownEpochs, ...epochs])];
    if (knownEpochs && epochs.some((epoch) => !knownEpochs.includes(epoch))) this.onChange();
    if (!isComplete) await Promise.all(reads);
  }

  /** Runs `check` once for all calls of this event loop iteration, after the last of them. */
  scheduleCheck(check: () => Promise<void>): Promise<void> {
    return (this.scheduledCheck ??= waitForImmediate().then(() => {
      this.scheduledCheck = undefined;
      return check();
    }));
  }

  private async readEpoch(connection: Connection, { key, metadataKeys }: Shard): Promise<number> {
    const sendTime = performance.now();
    const [result, time, epoch] = await runScript<ScriptReply>(
      connection,
      BATCH_SCRIPT,
      [key, ...metadataKeys],
      CHECK_EPOCH_ARGUMENTS,
    );
    if (typeof result === 'string') throw new Error(result);
    this.clock.update(time as number, sendTime);
    return epoch as number;
  }
}
