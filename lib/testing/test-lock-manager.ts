import type { HeldLock } from '../core/context/held-lock.js';
import type { Section } from '../core/context/section.js';
import { formatKeys } from '../core/contract/keys.js';
import type { LockRequest, ResultKind } from '../core/contract/lock-request.js';
import type { LockSettings, ResolvedOptions } from '../core/contract/options.js';
import type { Reporter } from '../core/contract/reporter.js';
import type { WaitResult } from '../core/lease/waiter.js';
import { LockManager } from '../core/manager/lock-manager.js';
import type { AwaitEvidence } from '../core/reentry/holder-finder.js';
import { StackInspector } from '../core/reentry/stack-inspection.js';
import { LockUsageError } from '../errors.js';
import { MockDetector } from './mock-detector.js';
import type { TestStore } from './test-store.js';

/** The real manager, extended for mocks and for fault injection. No extension waits for a timer. */
export class TestLockManager extends LockManager {
  private readonly mockDetector = new MockDetector();
  private readonly resultsByRequest = new WeakMap<LockRequest, unknown>();

  constructor(
    private readonly store: TestStore,
    settings: LockSettings,
    reporter: Reporter,
  ) {
    super(store, settings, reporter);
  }

  /** Implements `TestLocks.lose`. */
  revokeLeases(key: string): void {
    const leases = this.pool.findQueue(key)?.leases.toArray() ?? [];
    if (leases.length === 0) {
      const heldKeys = formatKeys(this.pool.getLeases().map(({ claim }) => claim.key)) || 'none';
      const message = `TestLocks.lose: nobody holds ${formatKeys([key])} (held: ${heldKeys}). Call it while the body runs, as from a mock that the body calls.`;
      throw this.runtime.reporter.reportError(new LockUsageError(message));
    }
    for (const lease of leases) {
      lease.claim.release(0, true, performance.now());
      lease.markLost('the test took it away');
    }
  }

  override run(kind: ResultKind, request: LockRequest): unknown {
    const result = super.run(kind, request);
    this.resultsByRequest.set(request, result);
    return result;
  }

  /** Also lets a call re-enter the sections that await it through a mock. */
  override acquireKeys(lock: HeldLock, parentSection: Section | undefined, evidence?: AwaitEvidence): WaitResult {
    lock.addEndListener(this.mockDetector.start());
    return super.acquireKeys(lock, parentSection, {
      getAwaitingSections: () => [...(evidence?.getAwaitingSections() ?? []), ...this.findSectionsBehindMock(lock)],
    });
  }

  /** Returns no grace to the sections that a test left running: under fake timers it would never elapse. */
  override close(): Promise<void> {
    this.pool.abandon();
    return super.close();
  }

  /** A call on a key that the test keeps busy does not wait, unless its `wait` is `Infinity`. */
  protected override resolveCallOptions(request: LockRequest, keys: readonly string[]): ResolvedOptions {
    const options = super.resolveCallOptions(request, keys);
    return options.wait < Infinity && keys.some((key) => this.store.isBlocked(key)) ? { ...options, wait: 0 } : options;
  }

  private findSectionsBehindMock(lock: HeldLock): Section[] {
    const stack = new StackInspector();
    const sections = this.mockDetector.findSectionsBehindMock(this.resultsByRequest.get(lock.request));
    const holders = sections.filter((section) => lock.keys.some((key) => section.findKey(key, lock.runtime)));
    if (holders.some((section) => !stack.hasMarker(section))) {
      this.runtime.reporter.warnOnce(
        `${lock.label} re-entered through a promise that has two consumers, as a mock's has. Unless a mock is the cause, ` +
          'production will fail: wrap the call in lock.reenter(() => ...).',
      );
    }
    return sections;
  }
}
