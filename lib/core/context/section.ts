import type { AsyncLocalStorage } from 'node:async_hooks';
import { LockUsageError } from '../../errors.js';
import { sectionStorage } from '../../util/async-context.js';
import type { LockHandle } from '../contract/lock-handle.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { HeldKey, HeldLock } from './held-lock.js';
import { KeyCounter } from './key-counter.js';

const storage = sectionStorage as AsyncLocalStorage<Section | undefined>;

/**
 * Code that runs under a lock: a body, or the function passed to `lock.reenter`. The async context shows in which
 * sections a call originated. It also propagates to listeners, timers and pools, so it does not prove that a section
 * awaits the call.
 */
export class Section {
  /** The innermost scope that contains this section. It may have ended. */
  scope: Section | undefined;
  /** Sections that wait for this one through a subscription or a framework, which no stack trace shows. */
  awaitingSections: readonly Section[] | undefined;
  protected hasEnded = false;
  private keyCounter: KeyCounter | undefined;

  constructor(
    /** The receiver of the async function that awaits the section's work. See `StackInspector`. */
    readonly marker: object,
    private parent: Section | undefined,
    public lock?: HeldLock,
  ) {
    this.scope = parent?.scope;
    this.keyCounter = parent?.getKeyCounter().add(this.keys);
  }

  get isRunning(): boolean {
    return !this.hasEnded && (this.lock?.isHeld ?? true);
  }

  get keys(): readonly string[] {
    return this.lock?.keys ?? [];
  }

  /** The nearest running ancestor. Ended ones are unlinked, so that self-rescheduling work does not accumulate them. */
  get parentSection(): Section | undefined {
    while (this.parent && !this.parent.isRunning) this.parent = this.parent.parent;
    return this.parent;
  }

  /** Yields this section if it is running, and then its running ancestors. */
  *getChain(): Generator<Section> {
    if (this.isRunning) yield this;
    for (let section = this.parentSection; section; section = section.parentSection) yield section;
  }

  /** Returns a superset of the keys in the chain. It is created lazily, because most sections make no nested call. */
  getKeyCounter(): KeyCounter {
    return (this.keyCounter ??= new KeyCounter().add(this.keys));
  }

  /** Returns `key` as this section holds it in the app of `runtime`. */
  findKey(key: string, runtime: LockRuntime): HeldKey | undefined {
    return this.lock?.runtime === runtime ? this.lock.findKey(key) : undefined;
  }

  /** True if the section is work that the app accepted before `time`, and that shutdown therefore lets finish. */
  wasAcceptedBefore(_time: number): boolean {
    return this.lock !== undefined;
  }

  /** @throws {LockLostError} If a lock of this section is not certainly held. */
  assertHeld(): void {
    this.lock?.assertHeld();
  }

  /** Calls `work` inside the section. A thenable result is returned as a promise. */
  run<Argument = undefined>(work: (argument: Argument) => unknown, argument?: Argument): unknown {
    return storage.run(this, callAndStartThenable, work, argument as Argument);
  }

  /** Calls `work` outside the section, as for a subscriber that the section notifies. */
  runInParent<T>(work: () => T): T {
    return storage.run(this.parentSection, work);
  }

  end(): void {
    if (!this.hasEnded) this.keyCounter?.remove(this.keys);
    this.hasEnded = true;
    // Promises and sockets keep a section in memory for as long as they live.
    this.parent = this.parentSection;
    this.lock = undefined;
  }
}

/** Returns the innermost running section of the async context. */
export function getCurrentSection(): Section | undefined {
  const section = storage.getStore();
  return !section || section.isRunning ? section : section.parentSection;
}

/** Returns the innermost section of the async context if it has ended, as for a listener that outlasts its emitter. */
export function getEndedSection(): Section | undefined {
  const section = storage.getStore();
  return section?.isRunning === false ? section : undefined;
}

/** @throws {LockLostError} If a lock of any section or scope in the async context is not certainly held. */
export function assertContextHeld(): void {
  for (const section of getCurrentSection()?.getChain() ?? []) section.assertHeld();
}

/**
 * Returns the handle of the innermost `@Locked` method, `@OnLeader` method or `withLock` body in the async context.
 *
 * @throws {LockUsageError} If there is none.
 */
export function currentLock(): LockHandle {
  for (let section = getCurrentSection(); section; section = section.parentSection) {
    if (section.lock) return section.lock.handle;
  }
  throw new LockUsageError('currentLock() was called outside a lock. Call it within a @Locked method or withLock().');
}

/** Converts a thenable here, so that a lazy one starts its work inside the section. */
function callAndStartThenable<Argument>(work: (argument: Argument) => unknown, argument: Argument): unknown {
  const result = work(argument);
  return typeof (result as PromiseLike<unknown> | undefined)?.then === 'function' ? Promise.resolve(result) : result;
}
