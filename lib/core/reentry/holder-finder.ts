import type { HeldKey, HeldLock } from '../context/held-lock.js';
import { getScope } from '../context/scope.js';
import type { Section } from '../context/section.js';
import { getBranchHolder } from './branch-mutex.js';
import { StackInspector } from './stack-inspection.js';
import { TransactionContext } from './transaction-context.js';

/** Evidence, other than the stack trace, of which sections await a call. */
export interface AwaitEvidence {
  /** Returns the sections that are known to await the call. */
  getAwaitingSections(): Iterable<Section>;
}

/** Decides which keys a nested call may re-enter. Call its methods only directly after an `await`: see `StackInspector`. */
export class HolderFinder {
  readonly transactions: TransactionContext;
  /** The keys that a running body held when it made the call. A hint or a scope's context does not suffice for them. */
  private readonly callerKeys: ReadonlySet<string>;

  constructor(
    private readonly lock: HeldLock,
    readonly parentSection: Section,
    private readonly evidence: AwaitEvidence | undefined,
  ) {
    this.transactions = new TransactionContext(lock);
    this.callerKeys = new Set(lock.keys.filter((key) => this.findSectionKey(key)?.holder.state === 'running'));
  }

  /** Returns `key` as a section or a transaction of the async context holds it, whether or not that awaits the call. */
  findContextHolder(key: string): HeldKey | undefined {
    return this.findSectionKey(key) ?? this.transactions.findHintedKey(key);
  }

  /** Returns those of `keys` that the call may re-enter, each as the innermost awaiting section holds it. */
  findReentrantKeys(keys: readonly string[]): HeldKey[] {
    const remainingKeys = new Set(keys.filter((key) => this.parentSection.getKeyCounter().has(key)));
    const reentrantKeys: HeldKey[] = [];
    for (const section of remainingKeys.size > 0 ? this.findAwaitingSections(true) : []) {
      for (const key of remainingKeys) {
        const heldKey = this.findEligibleKey(section, key);
        if (heldKey && remainingKeys.delete(key)) reentrantKeys.push(heldKey);
      }
      if (remainingKeys.size === 0) break;
    }
    const provenKeys = new Set(reentrantKeys.map(({ key }) => key));
    for (const key of this.mayReenterRetainedLock ? keys : []) {
      const hintedKey = !provenKeys.has(key) && !this.callerKeys.has(key) && this.transactions.findHintedKey(key);
      if (hintedKey) reentrantKeys.push(hintedKey);
    }
    return reentrantKeys.map((heldKey) => this.findRetainedBranch(heldKey));
  }

  /**
   * Yields the sections that await the call, innermost first.
   *
   * @param appliesOption True to also yield those that `reentrant: 'context'` admits without proof.
   */
  *findAwaitingSections(appliesOption: boolean): Generator<Section> {
    const { request, options } = this.lock;
    const scope = getScope(this.lock);
    const trustsContext = appliesOption && options.reentrant === 'context';
    const stack = new StackInspector();
    const knownSections = new Set(this.evidence?.getAwaitingSections());
    let innermostLock: HeldLock | undefined;
    for (const section of this.parentSection.getChain()) {
      innermostLock ??= section.lock;
      // In a recursive call, the method's name at the end of the trace may belong to a wrapper above the decorator.
      const mayEndTrace = section.lock === innermostLock && innermostLock?.request.callSite !== request.callSite;
      if (
        (trustsContext && section.lock) ||
        knownSections.has(section) ||
        (section === scope && scope.allowsContextReentry && this.callerKeys.size === 0) ||
        stack.hasMarker(section) ||
        (mayEndTrace && stack.endsInMethod(section))
      ) {
        for (const awaitingSection of section.awaitingSections ?? []) knownSections.add(awaitingSection);
        yield section;
      }
    }
  }

  /** No body runs under a retained lock, so every call is eligible except one that is to run once per `minHold`. */
  private get mayReenterRetainedLock(): boolean {
    return this.lock.options.minHold === 0 || this.lock.options.wait > 0;
  }

  private findSectionKey(key: string): HeldKey | undefined {
    if (!this.parentSection.getKeyCounter().has(key)) return undefined;
    for (const section of this.parentSection.getChain()) {
      const heldKey = this.findEligibleKey(section, key);
      if (heldKey) return heldKey;
    }
    return undefined;
  }

  /** A branch that the call's own transaction retains keeps the branch mutex, so the call re-enters that branch instead. */
  private findRetainedBranch(heldKey: HeldKey): HeldKey {
    const branch = getBranchHolder(heldKey);
    if (branch?.holder.state !== 'retained') return heldKey;
    const isOwnBranch = getScope(branch.holder)?.contains(this.lock) || this.transactions.isHinted(branch);
    return isOwnBranch ? this.findRetainedBranch(branch) : heldKey;
  }

  private findEligibleKey(section: Section, key: string): HeldKey | undefined {
    const { runtime, request, options } = this.lock;
    const isEligible = section.lock
      ? options.reentrant !== false && request.runBody !== undefined
      : this.mayReenterRetainedLock;
    return isEligible ? section.findKey(key, runtime) : undefined;
  }
}
