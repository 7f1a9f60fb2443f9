import type { LockManager } from '../core/manager/lock-manager.js';
import type { LeaderMethod } from '../decorators/declared-methods.js';
import type { LockError } from '../errors.js';

const MAX_CLOCK_SKEW_MS = 60_000;

/** How long a tick's key is kept. A tick is skipped if another instance's key for it may have expired. */
const TICK_RETENTION_MS = 180_000;

/** Runs the ticks of one scheduled method, each under a key of its own. */
export class TickRunner {
  constructor(
    private readonly manager: LockManager,
    private readonly name: string,
    /** Set if only the leader may run the method. */
    private readonly leaderMethod: LeaderMethod | undefined,
  ) {}

  /** Calls `work` unless another instance has `tick`, which is the scheduled time. It never rejects. */
  async run(tick: number, work: () => unknown): Promise<void> {
    const { manager, leaderMethod } = this;
    const runTick = (): Promise<unknown> => this.runOnce(tick, work);
    try {
      if (!leaderMethod) return void (await runTick());
      const { name, options } = leaderMethod;
      manager.election.join(name, options);
      await manager.run(
        'promise',
        manager.election.createLeaderRequest(this.callSite, name, runTick, { ...options, fence: false }),
      );
    } catch (error) {
      const cause = (error as LockError).details ?? String(error);
      manager.runtime.reporter.log('error', `${this.describeTick(tick)} failed on this instance: ${cause}`);
    }
  }

  private get callSite(): string {
    return `@SchedulerLock on ${this.name}`;
  }

  private async runOnce(tick: number, work: () => unknown): Promise<unknown> {
    const { manager, name } = this;
    const key = `scheduler-tick:${name}:${tick}`;
    const startTime = performance.now();
    const skip = (reason: string): void => {
      manager.runtime.reporter.emit({ type: 'busy', keys: [key], name, waitTime: performance.now() - startTime });
      manager.runtime.reporter.log('debug', `${this.describeTick(tick)} is skipped, because ${reason}.`);
    };
    const onBusy = (): void => skip('another instance has it');
    return await manager.run('promise', {
      callSite: this.callSite,
      options: { name, onBusy, minHold: TICK_RETENTION_MS, maxHold: Infinity, fence: false },
      isInternal: true,
      isLongLived: true,
      getKeys: () => key,
      runBody: () =>
        Date.now() - tick < TICK_RETENTION_MS - MAX_CLOCK_SKEW_MS ? work() : skip('its timer fired too late'),
    });
  }

  private describeTick(tick: number): string {
    return `The tick of ${JSON.stringify(this.name)} at ${new Date(tick).toISOString()}`;
  }
}
