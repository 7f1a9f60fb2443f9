/** A date of Luxon, in the time zone of a cron. */
interface ZonedDate {
  toMillis(): number;
  plus(durationMs: number): ZonedDate;
}

/** The part of the `cron` package's job that is used here. */
export interface CronJob {
  /** Replaced just before each scheduled call. */
  readonly lastExecution?: Date | null;
  readonly cronTime: {
    readonly realDate: boolean;
    readonly source: unknown;
    getNextDateFrom(start: ZonedDate): ZonedDate;
  };
  nextDate(): ZonedDate;
}

/** A tick in an hour that daylight saving time skips is moved, and is found only from a start before that hour. */
const MAX_LOOKBACK_MS = 3 * 3_600_000;

/** Returns the latest time in the schedule of `job` that is not after `now`, if there is a recent one. */
export function findCronTick(job: CronJob, now: number): number | undefined {
  const { cronTime } = job;
  if (cronTime.realDate) return (cronTime.source as ZonedDate).toMillis();
  const zonedDate = job.nextDate();
  const getNextTick = (time: number): number =>
    cronTime.getNextDateFrom(zonedDate.plus(time - zonedDate.toMillis())).toMillis();

  for (let lookbackMs = 1_000; lookbackMs < MAX_LOOKBACK_MS; lookbackMs *= 2) {
    let tick = getNextTick(now - lookbackMs);
    if (tick > now) continue;
    for (let next; (next = getNextTick(tick)) <= now && next > tick;) tick = next;
    return tick;
  }
  return undefined;
}

/** Returns a callback for a cron job. It passes `run` the tick, or `undefined` for a call of `fireOnTick` by the app. */
export function createCronCallback(
  run: (tick: number | undefined, args: unknown[]) => unknown,
): (...args: unknown[]) => unknown {
  let previousExecution: CronJob['lastExecution'];
  return function (this: CronJob, ...args: unknown[]): unknown {
    const isScheduled = this.lastExecution && this.lastExecution !== previousExecution;
    previousExecution = this.lastExecution;
    return run(isScheduled ? (findCronTick(this, Date.now()) ?? 0) : undefined, args);
  };
}
