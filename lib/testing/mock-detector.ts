import { promiseHooks } from 'node:v8';
import { getCurrentSection, type Section } from '../core/context/section.js';

/*
 * A mock such as `vi.fn` calls `then` on the promise that it returns. That second consumer ends the async stack trace,
 * so a call inside the mock is not seen to be awaited. This file recognizes that shape from promise hooks: the call's
 * promise has a consumer, and it was created during a function call whose own promise has two.
 */

/** What is known of a promise that was created inside a section. */
interface PromiseRecord {
  /** Increases with each promise. */
  readonly serial: number;
  /** The promise whose reaction was running at its creation. */
  readonly origin: PromiseRecord | undefined;
  readonly section: Section;
  /** The promise that it consumes through `then` or `await`, until its reaction has run. */
  source?: PromiseRecord;
  /** The promises that are waiting for this one, in order of creation. */
  readonly consumers: PromiseRecord[];
}

/** Tracks the promises of sections, for as long as it has at least one user. */
export class MockDetector {
  private readonly records = new WeakMap<object, PromiseRecord>();
  /** The promises that have two or more consumers. */
  private readonly sharedPromises = new Set<PromiseRecord>();
  private currentReaction?: PromiseRecord;
  private lastSerial = 0;
  private userCount = 0;
  private removeHooks?: () => void;

  /** Enables tracking until the returned function is called. */
  start(): () => void {
    if (this.userCount++ === 0) this.removeHooks = this.installHooks();
    return () => {
      if (--this.userCount > 0) return;
      this.removeHooks?.();
      this.sharedPromises.clear();
      this.currentReaction = undefined;
    };
  }

  /** Returns the sections that appear to await `callPromise` through a mock. */
  findSectionsBehindMock(callPromise: unknown): Section[] {
    const call = this.records.get(Object(callPromise) as object);
    if (!call || call.consumers.length === 0) return [];
    const enclosingPromises = [...this.sharedPromises].filter((shared) => wasCreatedWithin(call, shared));
    return enclosingPromises.flatMap(({ section }) => [...section.getChain()]);
  }

  private installHooks(): () => void {
    return promiseHooks.createHook({
      init: (promise, parent) => this.recordPromise(promise, parent),
      before: (promise) => this.removeConsumer((this.currentReaction = this.records.get(promise))),
      after: () => (this.currentReaction = undefined),
      // V8 also reports the promise in which `await` wraps a plain value as a consumer. That one settles at once.
      settled: (promise) => this.removeConsumer(this.records.get(promise)),
    }) as () => void;
  }

  private recordPromise(promise: Promise<unknown>, parent: Promise<unknown> | undefined): void {
    const section = getCurrentSection();
    if (!section) return;
    const source = parent && this.records.get(parent);
    const record = { serial: ++this.lastSerial, origin: this.currentReaction, section, source, consumers: [] };
    this.records.set(promise, record);
    if (source?.consumers.push(record) === 2) this.sharedPromises.add(source);
  }

  private removeConsumer(record: PromiseRecord | undefined): void {
    if (!record?.source) return;
    const { source } = record;
    record.source = undefined;
    source.consumers.splice(source.consumers.indexOf(record), 1);
    if (source.consumers.length < 2) this.sharedPromises.delete(source);
  }
}

/** True if `record` was created by the function call that returned `shared`, or by a continuation of that call. */
function wasCreatedWithin(record: PromiseRecord, shared: PromiseRecord): boolean {
  for (let ancestor: PromiseRecord | undefined = record; ancestor; ancestor = ancestor.origin) {
    if (ancestor.serial < shared.serial) return false;
    // The function had returned when its promise got the first consumer.
    if (ancestor.serial < shared.consumers[0].serial) return true;
  }
  return false;
}
