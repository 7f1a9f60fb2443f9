import type { Attributes } from '@opentelemetry/api';
import type { LockEvent } from '../core/contract/events.js';

/** The instrumentation scope of the spans and metrics. */
export const SCOPE = 'nestjs-locked';

/** Describes what ended a wait or a hold. It names no key, so it suits a metric. */
export function getOutcomeAttributes({ name, type }: LockEvent): Attributes {
  return { 'lock.name': name, 'lock.outcome': type };
}
