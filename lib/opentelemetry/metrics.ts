import { type Counter, type Histogram, type MeterProvider, metrics } from '@opentelemetry/api';
import type { LockEvent } from '../core/contract/events.js';
import { getOutcomeAttributes, SCOPE } from './conventions.js';

/** In seconds. The SDK's default buckets are made for milliseconds. */
const BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

interface Instruments {
  readonly provider: MeterProvider;
  readonly wait: Histogram;
  readonly hold: Histogram;
  readonly counters: Partial<Record<LockEvent['type'], Counter>>;
}

/** Turns events into metrics. */
export class LockMetrics {
  private instruments?: Instruments;

  record(event: LockEvent): void {
    // An instrument that was made before the SDK is registered stays a no-op for ever.
    const provider = metrics.getMeterProvider();
    if (this.instruments?.provider !== provider) this.instruments = createInstruments(provider);
    const { wait, hold, counters } = this.instruments;

    if ('holdTime' in event) hold.record(event.holdTime / 1_000, getOutcomeAttributes(event));
    else if (event.waitTime !== undefined) wait.record(event.waitTime / 1_000, getOutcomeAttributes(event));
    counters[event.type]?.add(1, { 'lock.name': event.name });
  }
}

function createInstruments(provider: MeterProvider): Instruments {
  const meter = provider.getMeter(SCOPE);
  const duration = { unit: 's', advice: { explicitBucketBoundaries: BUCKETS } };
  return {
    provider,
    wait: meter.createHistogram('lock.wait.duration', { ...duration, description: 'How long calls waited for a lock' }),
    hold: meter.createHistogram('lock.hold.duration', { ...duration, description: 'How long locks were held' }),
    counters: {
      busy: meter.createCounter('lock.busy', { unit: '{call}', description: 'Calls that found their lock busy' }),
      lost: meter.createCounter('lock.lost', { unit: '{lock}', description: 'Locks lost while they were held' }),
      'store-error': meter.createCounter('lock.store.errors', {
        unit: '{error}',
        description: 'Calls, renewals and releases that the store failed',
      }),
    },
  };
}
