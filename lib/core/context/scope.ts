import { isObservable } from 'rxjs';
import { LockUsageError } from '../../errors.js';
import type { LockRuntime } from '../contract/runtime.js';
import type { HeldKey, HeldLock } from './held-lock.js';
import { releaseAfterTransactions } from './retention.js';
import { assertContextHeld, getCurrentSection, Section } from './section.js';

/** The argument of the function passed to `LockService.scope`. */
export interface LockScope {
  /**
   * Call this immediately before the commit.
   *
   * @throws {LockLostError} If a lock of the scope, or one around it, is lost.
   */
  assertHeld(): void;
}

/** The innermost scope in which each lock was requested. */
const scopesByLock = new WeakMap<HeldLock, Scope>();

/** A section without a lock of its own, which retains the locks that are acquired inside it until it ends. */
export class Scope extends Section {
  /**
   * Lets every call in the async context re-enter the retained locks. It is for a library that hides its awaits, and
   * whose queries join the transaction through that same context.
   */
  allowsContextReentry = false;
  private readonly startTime = performance.now();
  /** The running and retained locks. */
  private readonly locks = new Set<HeldLock>();
  /** The keys that later calls can re-enter. A key has one entry for each app that holds it. */
  private readonly retainedKeys = new Map<string, HeldKey[]>();
  /** All of `locks` are valid until this time, so `assertHeld` need not check each one. */
  private validUntil = Infinity;

  constructor(marker: object) {
    super(marker, getCurrentSection());
    this.scope = this;
  }

  /** The base constructor reads this before `retainedKeys` is initialized. */
  override get keys(): readonly string[] {
    return [...(this.retainedKeys?.keys() ?? [])];
  }

  /** The nearest running scope that contains this one. */
  get parentScope(): Scope | undefined {
    return findRunningScope(this.parentSection?.scope);
  }

  override findKey(key: string, runtime: LockRuntime): HeldKey | undefined {
    return this.retainedKeys.get(key)?.find(({ holder }) => holder.runtime === runtime && holder.isHeld);
  }

  override wasAcceptedBefore(time: number): boolean {
    return this.startTime <= time;
  }

  override assertHeld(): void {
    if (performance.now() < this.validUntil) return;
    let validUntil = Infinity;
    for (const lock of this.locks) {
      lock.assertHeld();
      validUntil = Math.min(validUntil, lock.validUntil);
    }
    this.validUntil = validUntil;
  }

  /** True if `lock` was requested in this scope or in a nested one. */
  contains(lock: HeldLock): boolean {
    let scope = getScope(lock);
    while (scope && scope !== this) scope = scope.parentScope;
    return scope === this;
  }

  /** Makes `assertHeld` check `lock` until it is released. */
  addLock(lock: HeldLock): void {
    if (this.locks.has(lock)) return;
    this.locks.add(lock);
    this.validUntil = Math.min(this.validUntil, lock.validUntil);
    lock.addEndListener(() => {
      if (lock.state === 'released') this.locks.delete(lock);
      else this.validUntil = 0;
    });
  }

  /**
   * Retains `lock`, whose call has ended. It keeps excluding the other branches of sections outside this scope, because
   * those must wait for the end of the scope too.
   */
  retainLock(lock: HeldLock): Promise<void> {
    const isReenteredHere = ({ parent }: HeldKey): boolean => parent !== undefined && this.contains(parent.holder);
    if (!lock.isHeld || lock.heldKeys.every(isReenteredHere)) {
      this.locks.delete(lock);
      return releaseAfterTransactions(lock);
    }
    this.addLock(lock);
    for (const heldKey of lock.heldKeys) {
      const { key } = heldKey;
      if (isReenteredHere(heldKey) || this.findKey(key, lock.runtime)) continue;
      if (!this.retainedKeys.has(key)) this.getKeyCounter().add([key]);
      this.retainedKeys.getOrInsert(key, []).push(heldKey);
    }
    lock.onReentryEnd?.(lock.heldKeys.filter(isReenteredHere));
    return Promise.resolve();
  }

  /**
   * Moves the scope's locks to `parent`, or releases the retained ones if `parent` is undefined.
   *
   * @returns The first retained lock that was lost.
   */
  async moveLocksToParent(parent?: Scope): Promise<HeldLock | undefined> {
    const locks = [...this.locks];
    const retainedLocks = locks.filter(({ state }) => state === 'retained');
    if (!this.hasEnded) this.getKeyCounter().remove(this.keys);
    this.retainedKeys.clear();
    this.locks.clear();
    for (const lock of locks) if (lock.state === 'running') parent?.addLock(lock);
    await Promise.all(retainedLocks.map((lock) => parent?.retainLock(lock) ?? releaseAfterTransactions(lock)));
    return retainedLocks.find(({ lossError }) => lossError);
  }
}

/** Returns `section`, which is a scope, if it is running, and otherwise its nearest running parent scope. */
function findRunningScope(section: Section | undefined): Scope | undefined {
  const scope = section as Scope | undefined;
  return scope?.isRunning ? scope : scope?.parentScope;
}

/** Records that `lock` is requested inside `parentSection`. */
export function assignScope(lock: HeldLock, parentSection: Section): void {
  if (parentSection.scope) scopesByLock.set(lock, parentSection.scope as Scope);
}

/** Returns the innermost running scope in which `lock` was requested. */
export function getScope(lock: HeldLock): Scope | undefined {
  return findRunningScope(scopesByLock.get(lock));
}

/** Ends the call of `lock`. It is released after its scope and its transactions. */
export function endLock(lock: HeldLock): Promise<void> {
  if (lock.state === 'retained') return Promise.resolve();
  const scope = lock.state === 'running' ? getScope(lock) : undefined;
  if (!scope) return releaseAfterTransactions(lock);
  lock.checkValidity(performance.now());
  if (lock.state === 'running') lock.state = 'retained';
  return scope.retainLock(lock);
}

/** Implements `LockService.scope`. */
export function runUserScope<T>(work: (scope: LockScope) => T): Promise<Awaited<T>> {
  return runInScope(async (scope) => {
    const result = await work({ assertHeld: () => void scope.run(assertContextHeld) });
    if (!isObservable(result)) return result;
    throw new LockUsageError('scope: an Observable would run after the scope has ended. Return lastValueFrom(it).');
  }) as Promise<Awaited<T>>;
}

/** Runs `work` in a new scope. A nested scope, such as a savepoint's, leaves its locks to its parent. */
export function runInScope(work: (scope: Scope) => unknown): Promise<unknown> {
  return awaitScope.call({}, work);
}

/** The receiver is the scope's marker: see `StackInspector`. */
async function awaitScope(this: object, work: (scope: Scope) => unknown): Promise<unknown> {
  const scope = new Scope(this);
  const endScope = (): Promise<HeldLock | undefined> => {
    scope.end();
    return scope.moveLocksToParent(scope.parentScope);
  };
  let result: unknown;
  try {
    result = await scope.run(work, scope);
  } catch (error) {
    await endScope();
    throw error;
  }
  const lostLock = await endScope();
  if (lostLock) throw lostLock.createResultError(result);
  return result;
}
