import type { HeldKey, HeldLock } from '../context/held-lock.js';
import { getScope } from '../context/scope.js';
import type { Section } from '../context/section.js';
import { formatKeys } from '../contract/keys.js';

/** A lock or a scope, which cannot end before the calls that it awaits. */
type AwaitingNode = HeldLock | Section;

/** An edge of a cycle: `call` waits for `heldKey`. */
interface WaitEdge {
  readonly call: HeldLock;
  readonly heldKey: HeldKey;
}

/** For each node, the waiting calls that it awaits, each with the time at which that was last verified. */
const awaitedCallsByNode = new WeakMap<AwaitingNode, Map<HeldLock, number>>();

/** Records that `sections` await the waiting `call`, until the result is disposed of. */
export function addAwaitEdges(call: HeldLock, sections: Iterable<Section>): Disposable {
  const edgeMaps: Map<HeldLock, number>[] = [];
  for (const section of sections) {
    const node = section.lock ?? section.scope;
    if (node) edgeMaps.push(awaitedCallsByNode.getOrInsert(node, new Map()).set(call, performance.now()));
  }
  return { [Symbol.dispose]: () => edgeMaps.forEach((edges) => edges.delete(call)) };
}

/** Returns a description of the cycle if `start` transitively waits for itself within this process. */
export function findDeadlock(start: HeldLock): string | undefined {
  const edgesByReachedCall = new Map<HeldLock, WaitEdge | undefined>([[start, undefined]]);
  for (const call of edgesByReachedCall.keys()) {
    for (const heldKey of (call.waiter?.getBlockingReferences() ?? []) as HeldKey[]) {
      for (const next of getBlockingCalls(heldKey.holder, call, start.startTime)) {
        if (next === start) return describeCycle({ call, heldKey }, edgesByReachedCall);
        edgesByReachedCall.getOrInsert(next, { call, heldKey });
      }
    }
  }
  return undefined;
}

/** Yields the waiting calls that must acquire their keys before `holder` can release its own to `call`. */
function* getBlockingCalls(holder: HeldLock, call: HeldLock, minTime: number): Generator<HeldLock> {
  if (holder.waiter) yield holder;
  yield* getAwaitedCalls(holder, minTime);
  // A call does not wait for the end of its own scope: it re-enters the locks that the scope retains.
  for (let scope = getScope(holder); scope && !scope.contains(call); scope = scope.parentScope) {
    yield* getAwaitedCalls(scope, minTime);
  }
}

/**
 * Ignores edges older than `minTime`, because a holder can stop awaiting a call, as in `Promise.race`. If such an edge
 * still exists, its call finds the cycle at its next check.
 */
function* getAwaitedCalls(node: AwaitingNode, minTime: number): Generator<HeldLock> {
  for (const [call, verifiedTime] of awaitedCallsByNode.get(node) ?? []) if (verifiedTime >= minTime) yield call;
}

function describeCycle(lastEdge: WaitEdge, edgesByReachedCall: ReadonlyMap<HeldLock, WaitEdge | undefined>): string {
  const steps: string[] = [];
  for (let edge: WaitEdge | undefined = lastEdge; edge; edge = edgesByReachedCall.get(edge.call)) {
    const { call, heldKey } = edge;
    steps.unshift(`${call.label} waits for ${formatKeys([heldKey.key])}, which ${heldKey.holder.label} holds`);
  }
  return `The cycle: ${steps.join('; there, ')}. Take these keys in one call, or always in the same order.`;
}
