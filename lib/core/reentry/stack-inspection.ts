import type { Section } from '../context/section.js';

/*
 * Determines which sections await the running code.
 *
 * When an async function resumes, V8's stack trace continues with the functions that await it, through `await`, `then`
 * and `Promise.all`, `allSettled`, `any` and `race`. Each section's work is awaited by a function whose receiver is the
 * section's marker, a plain object. A frame does not expose its receiver, but it does expose the receiver's
 * `Symbol.toStringTag`. So the marker is tagged temporarily, and the frames are searched for that tag.
 *
 * The trace ends at a promise that has two consumers, or that a callback resolves, as in p-limit. A section beyond that
 * point is not found, which is safe: the call queues. `lock.reenter` adds a marker before that point.
 */

const MARKER_TAG = 'LockSection';

/** Most markers are within this many frames. Each further capture multiplies the limit. */
const INITIAL_FRAME_LIMIT = 16;
const FRAME_LIMIT_FACTOR = 8;

/** The async stack trace of the running code. Use it only synchronously, in an async function that has just resumed. */
export class StackInspector {
  private frames: NodeJS.CallSite[] = [];
  private frameLimit = 0;

  /** True if `section` awaits the running code. */
  hasMarker({ marker }: Pick<Section, 'marker'>): boolean {
    // The tag is removed again, because it would appear in the stacks of users' errors.
    Reflect.set(marker, Symbol.toStringTag, MARKER_TAG);
    let isFound: boolean;
    while (!(isFound = this.frames.some((frame) => frame.getTypeName() === MARKER_TAG))) {
      if (this.frames.length < this.frameLimit) break;
      this.frameLimit = Math.max(INITIAL_FRAME_LIMIT, FRAME_LIMIT_FACTOR * this.frameLimit);
      this.frames = captureFrames(this.frameLimit);
    }
    Reflect.set(marker, Symbol.toStringTag, undefined);
    return isFound;
  }

  /**
   * True if the trace ends in the method of `section`. A decorator between `@Locked` and the method ends the trace there
   * if it was compiled without `await`. This is proof only for the innermost lock, after `hasMarker` has returned false.
   */
  endsInMethod({ lock }: Section): boolean {
    const method = lock?.request.wrappedMethod;
    const lastFrame = this.frames.at(-1);
    if (!method || !lastFrame) return false;
    return lastFrame.getFunctionName() === method.name && lastFrame.getTypeName() === method.className;
  }
}

/** Runs a self-test. It resolves to false if this process does not produce async stack traces. */
export async function supportsAsyncStackTraces(): Promise<boolean> {
  const marker = {};
  const findMarker = async (): Promise<boolean> => {
    await Promise.resolve();
    return new StackInspector().hasMarker({ marker });
  };
  const awaitWithMarker = async function (): Promise<boolean> {
    return await findMarker();
  };
  return await awaitWithMarker.call(marker);
}

/** Ignores and preserves the user's `stackTraceLimit` and `prepareStackTrace`. */
function captureFrames(frameLimit: number): NodeJS.CallSite[] {
  const { stackTraceLimit } = Error;
  const prepareDescriptor = Object.getOwnPropertyDescriptor(Error, 'prepareStackTrace');
  const returnFrames = (_error: Error, frames: NodeJS.CallSite[]): NodeJS.CallSite[] => frames;
  const trace: { stack?: unknown } = {};
  try {
    Reflect.set(Error, 'stackTraceLimit', frameLimit);
    Reflect.defineProperty(Error, 'prepareStackTrace', { value: returnFrames, configurable: true });
    Error.captureStackTrace(trace, captureFrames);
    return Array.isArray(trace.stack) ? (trace.stack as NodeJS.CallSite[]) : [];
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
    if (prepareDescriptor) Reflect.defineProperty(Error, 'prepareStackTrace', prepareDescriptor);
    else Reflect.deleteProperty(Error, 'prepareStackTrace');
  }
}
