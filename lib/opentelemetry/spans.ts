import { context, type Span, SpanStatusCode, trace } from '@opentelemetry/api';
import type { LockEvent } from '../core/contract/events.js';
import { getOutcomeAttributes, SCOPE } from './conventions.js';

/** A span shows at most this many of a call's keys. */
const MAX_KEYS_PER_SPAN = 10;

/** A span that has begun. `startTime` is in ms since the epoch. */
interface OpenSpan {
  readonly span: Span;
  readonly startTime: number;
}

/** Turns events into spans under that of the caller, in whose context the event that ends a wait arrives. */
export class LockSpans {
  /** By the array of keys, which the events of one held lock share. */
  private readonly holds = new WeakMap<readonly string[], OpenSpan>();

  record(event: LockEvent): void {
    if ('holdTime' in event) {
      const hold = this.holds.get(event.keys);
      if (hold) endSpan(hold, event.holdTime, event);
    } else if (event.waitTime !== undefined && isPartOfTrace()) {
      // The clock gives whole ms. Going back by a fraction too could start the span before its parent.
      const startTime = Date.now() - Math.floor(event.waitTime);
      endSpan(startSpan('lock.wait', startTime, event), event.waitTime, event);
      if (event.type === 'acquired')
        this.holds.set(event.keys, startSpan('lock.hold', startTime + event.waitTime, event));
    }
  }
}

/** A lock starts no trace of its own. */
function isPartOfTrace(): boolean {
  return trace.getSpan(context.active()) !== undefined;
}

function startSpan(operation: string, startTime: number, event: LockEvent): OpenSpan {
  const attributes = {
    'lock.name': event.name,
    'lock.keys': event.keys.slice(0, MAX_KEYS_PER_SPAN),
    'lock.key_count': event.keys.length,
    ...(event.type === 'acquired' && { 'lock.fencing_token': event.fencingToken }),
  };
  return { span: trace.getTracer(SCOPE).startSpan(`${operation} ${event.name}`, { startTime, attributes }), startTime };
}

function endSpan({ span, startTime }: OpenSpan, duration: number, event: LockEvent): void {
  span.setAttributes(getOutcomeAttributes(event));
  if ('error' in event) {
    span.setAttribute('error.type', event.error.name);
    span.setStatus({ code: SpanStatusCode.ERROR, message: event.error.message });
  }
  span.end(startTime + duration);
}
