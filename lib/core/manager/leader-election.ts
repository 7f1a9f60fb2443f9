import { filter, Observable, Subject } from 'rxjs';
import { LockUsageError } from '../../errors.js';
import { validateOptions } from '../../util/option-rules.js';
import { runInRootContext } from '../../util/root-context.js';
import type { HeldKey, HeldLock } from '../context/held-lock.js';
import type { Section } from '../context/section.js';
import { validateKey } from '../contract/keys.js';
import type { LockHandle } from '../contract/lock-handle.js';
import { LEADERSHIP_RULES, type LeadershipOptions } from '../contract/options.js';
import type { WaitResult } from '../lease/waiter.js';
import type { LockRunner, ManagedRequest } from './lock-runner.js';

/** The delay before the next attempt after a failure or a term, so that neither becomes a busy loop. */
const RETRY_DELAY_MS = 250;

/** The call site and the `name` of a leader's lock. */
const LEADERSHIP = 'leadership';

const LEADER_CALL_OPTIONS = Object.freeze({ onBusy: 'skip', maxHold: Infinity } as const);

/** The elections of an app. It has one candidate for each name, for as long as that is referenced. */
export class LeaderElection {
  private readonly candidatesByKey = new Map<string, Candidate>();
  /** The keys for which a call of a method does not start a candidate. */
  private readonly abstainedKeys = new Set<string>();
  private isClosed = false;

  constructor(private readonly runner: LockRunner) {}

  /** Implements `LockService.leadership`: takes part in the election while subscribed. */
  observe(name: string, options?: LeadershipOptions): Observable<LockHandle | null> {
    const key = getLeaderKey(name, options);
    const changes = new Observable<LockHandle | null>((subscriber) => {
      const existing = this.candidatesByKey.get(key)?.options;
      if (options?.fence && existing && !(existing.fence ?? this.runner.runtime.settings.fence)) {
        throw new LockUsageError(
          'leadership: this election has begun without "fence". Set it wherever the name is used.',
        );
      }
      const candidate = this.retainCandidate(key, options);
      if (!candidate) {
        subscriber.next(null);
        return subscriber.complete();
      }
      subscriber.add(() => this.releaseCandidate(key, candidate));
      // An earlier subscriber can end a term before this one is notified of its start.
      candidate.changes
        .pipe(filter((handle) => !handle || handle === candidate.leaderLock?.handle))
        .subscribe(subscriber);
      if (candidate.leaderLock) subscriber.next(candidate.leaderLock.handle);
    });
    return this.runner.runtime.reporter.guardSubscribers(changes);
  }

  /** Takes part in the election until shutdown. */
  join(name: string, options?: LeadershipOptions): void {
    const key = getLeaderKey(name, options);
    this.abstainedKeys.delete(key);
    this.retainCandidate(key, options);
  }

  /** Stays out of the election until `join` is called, because this app would not do the leader's work. */
  abstain(name: string): void {
    this.abstainedKeys.add(getLeaderKey(name));
  }

  /** Creates a call that shares the leader's lease with any number of others, and is skipped unless this app leads. */
  createLeaderRequest(
    callSite: string,
    name: string,
    runBody: () => unknown,
    options?: LeadershipOptions,
  ): ManagedRequest {
    const acquire = async (lock: HeldLock, parentSection: Section | undefined): WaitResult => {
      const [key] = lock.keys;
      const candidate = this.abstainedKeys.has(key)
        ? this.candidatesByKey.get(key)
        : this.retainCandidate(key, options);
      await candidate?.firstAttempt;
      candidate?.leaderLock?.checkValidity(performance.now());
      // During shutdown only a running call of the leader can make further ones.
      const leaderKey = this.isClosed ? findContextKey(parentSection, key, lock) : candidate?.leaderLock?.findKey(key);
      if (!leaderKey) return { key, reason: 'because another app leads' };
      lock.reenterKey(leaderKey);
      return undefined;
    };
    const getKeys = (): string => getLeaderKey(name, options);
    const callOptions =
      options?.fence === undefined ? LEADER_CALL_OPTIONS : { ...LEADER_CALL_OPTIONS, fence: options.fence };
    return { callSite, getKeys, options: callOptions, isInternal: true, isLongLived: true, runBody, acquire };
  }

  close(): void {
    this.isClosed = true;
    for (const candidate of this.candidatesByKey.values()) candidate.stop();
    this.candidatesByKey.clear();
  }

  private retainCandidate(key: string, options?: LeadershipOptions): Candidate | undefined {
    if (this.isClosed) return undefined;
    const candidate = this.candidatesByKey.getOrInsertComputed(
      key,
      () => new Candidate(key, options ?? {}, this.runner),
    );
    candidate.referenceCount++;
    return candidate;
  }

  private releaseCandidate(key: string, candidate: Candidate): void {
    if (--candidate.referenceCount > 0 || this.isClosed) return;
    this.candidatesByKey.delete(key);
    candidate.stop();
  }
}

/** One app's part in one election, which all its subscribers and `@OnLeader` methods share. */
class Candidate {
  /** Emits the handle on election, and `null` when the term ends. */
  readonly changes = new Subject<LockHandle | null>();
  /** Resolves once it is known whether this app leads. */
  readonly firstAttempt: Promise<void>;
  referenceCount = 0;
  private lock?: HeldLock;
  private readonly stopController = new AbortController();

  constructor(
    private readonly key: string,
    readonly options: LeadershipOptions,
    private readonly runner: LockRunner,
  ) {
    // The candidate outlasts the request that created it.
    this.firstAttempt = runInRootContext(() => this.tryAcquire(0).then(() => void this.runTerms()));
  }

  /** The lock, while this app leads. */
  get leaderLock(): HeldLock | undefined {
    return this.lock?.isHeld && !this.lock.lossError ? this.lock : undefined;
  }

  /** Leaves the election. The key is released as soon as no call runs as the leader. */
  stop(): void {
    this.stopController.abort();
    this.lock?.abortSignal(new DOMException('The leader has resigned.', 'AbortError'));
    void this.lock?.release();
    runInRootContext(() => {
      this.changes.next(null);
      this.changes.complete();
    });
  }

  private async runTerms(): Promise<void> {
    const { signal } = this.stopController;
    while (!signal.aborted) {
      if (!this.lock) await this.tryAcquire(Infinity);
      if (this.lock) {
        await this.lock.waitUntilEnded();
        // The subscribers stop their work before the key is released.
        this.changes.next(null);
        void this.lock.release();
        this.lock = undefined;
      }
      await this.runner.runtime.timers.sleep(RETRY_DELAY_MS, signal);
    }
  }

  private async tryAcquire(waitMs: number): Promise<void> {
    const { signal } = this.stopController;
    const options = { ...LEADER_CALL_OPTIONS, ...this.options, wait: waitMs, signal, name: LEADERSHIP };
    const request = { callSite: LEADERSHIP, getKeys: (): string => this.key, options, isLongLived: true };
    // A failure has been logged, and the candidate outlasts any outage.
    const lock = await this.runner.acquire(request).catch(() => undefined);
    if (signal.aborted) return lock?.release();
    this.lock = lock;
    if (lock) this.changes.next(lock.handle);
  }
}

function findContextKey(parentSection: Section | undefined, key: string, { runtime }: HeldLock): HeldKey | undefined {
  return parentSection
    ?.getChain()
    .map((section) => section.findKey(key, runtime))
    .find(Boolean);
}

function getLeaderKey(name: string, options?: LeadershipOptions): string {
  validateOptions(options, LEADERSHIP_RULES, LEADERSHIP);
  return validateKey(`leader:${validateKey(name, LEADERSHIP)}`, LEADERSHIP);
}
