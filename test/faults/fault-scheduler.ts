import { setTimeout as sleep } from 'node:timers/promises';
import { waitUntil } from '../../tools/servers/wait-until.js';
import type { Fault } from './faults.js';
import { getMonotonicMs, type FaultRecord } from './history.js';
import type { Profile } from './profiles.js';
import { Random } from './random.js';
import type { Recorder } from './recorder.js';

/** The number of sections that must start between two faults of one group. */
const MIN_SECTIONS_BETWEEN_FAULTS = 500;

export interface FaultSchedulerOptions {
  /** Determines the order, targets and durations of the faults, and the callers' choices. Timing still varies. */
  seed: number;
  /** The minimum duration. The run continues until every fault has been injected once. */
  durationMs: number;
  /** Selects the faults whose names contain one of these strings. */
  nameFilters?: string[];
  /** The maximum delay before a fault. */
  maxDelayMs?: number;
  onFault?(record: FaultRecord): void;
}

/** Injects faults from all groups concurrently. Each group runs its faults sequentially, in shuffled rounds. */
export class FaultScheduler {
  private readonly faultRecords: FaultRecord[] = [];
  private readonly faultGroups: Iterator<[Fault, Random], never>[];
  private readonly pendingFaults: Set<Fault>;
  private readonly deadline: number;

  constructor(
    faultGroups: Fault[][],
    private readonly profile: Profile,
    private readonly recorder: Recorder,
    private readonly options: FaultSchedulerOptions,
  ) {
    const { seed, durationMs, nameFilters = [''] } = options;
    const isSelected = ({ name }: Fault) => nameFilters.some((part) => name.includes(part));
    const selectedGroups = faultGroups.map((group) => group.filter(isSelected)).filter((group) => group.length > 0);
    this.faultGroups = selectedGroups.map((group, index) => generateRounds(group, `${seed}/${index}`));
    this.pendingFaults = new Set(selectedGroups.flat());
    this.deadline = getMonotonicMs() + durationMs;
  }

  async run(): Promise<FaultRecord[]> {
    const { maxIdleMs } = this.profile;
    if (maxIdleMs === Infinity) {
      await Promise.all(this.faultGroups.map((group) => this.repeatUntilDone(() => this.inject(group))));
    } else {
      // A fault-free period longer than `maxIdleMs` follows each injection, so that a blocked key is detectable.
      const injectIntoAllGroups = () => Promise.all(this.faultGroups.map((group) => this.inject(group)));
      await this.repeatUntilDone(() => injectIntoAllGroups().then(() => sleep(maxIdleMs + 500)));
    }
    await this.repeatUntilDone(() => sleep(50));
    return this.faultRecords;
  }

  private async repeatUntilDone(step: () => Promise<unknown>): Promise<void> {
    while ((getMonotonicMs() < this.deadline || this.pendingFaults.size > 0) && this.recorder.incidents.length === 0)
      await step();
  }

  private async inject(group: FaultScheduler['faultGroups'][number]): Promise<void> {
    const { profile, recorder, options } = this;
    const [fault, random] = group.next().value;
    // On a slow machine, the store would otherwise never be available long enough to grant a lock.
    const targetSectionCount = recorder.sections.length + MIN_SECTIONS_BETWEEN_FAULTS;
    const progress = waitUntil(() => recorder.sections.length >= targetSectionCount, 10_000).catch(() => {});
    await Promise.all([progress, sleep(random.nextInteger(0, options.maxDelayMs ?? 3_000))]);
    const { name, canLoseData = false } = fault;
    const [startTime, isolatedWorkers] = [getMonotonicMs(), []];
    const waitFaultDuration = () => sleep(random.nextInteger(50, profile.maxFaultMs));
    await fault
      .inject({ random, profile, waitFaultDuration, isolatedWorkers })
      .catch((error) => recorder.incidents.push(`The fault "${name}" failed: ${error}`));
    this.pendingFaults.delete(fault);
    const record = { name, canLoseData, isolatedWorkers, startTime, endTime: getMonotonicMs() };
    this.faultRecords.push(record);
    options.onFault?.(record);
  }
}

function* generateRounds(group: Fault[], seed: string): Iterator<[Fault, Random], never> {
  for (let round = 0; ; round++) {
    for (const fault of new Random(`${seed}/${round}`).shuffle(group)) {
      yield [fault, new Random(`${seed}/${fault.name}/${round}`)];
    }
  }
}
