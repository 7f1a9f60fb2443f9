import { Inject, Injectable, Module } from '@nestjs/common';
import { LockService } from '../lock.service.js';
import { LockMetrics } from './metrics.js';
import { LockSpans } from './spans.js';

/** Reports the locks of the `LockService` that it is given. List it as a provider where `LockModule` is not global. */
@Injectable()
export class LockTelemetry {
  /** It subscribes before any lifecycle hook can take a lock. The events complete when the app has closed. */
  constructor(@Inject(LockService) locks: LockService) {
    const metrics = new LockMetrics();
    const spans = new LockSpans();
    locks.events$.subscribe((event) => {
      metrics.record(event);
      spans.record(event);
    });
  }
}

/** Sends spans and metrics of the app's locks to the global OpenTelemetry SDK, whenever that is registered. */
@Module({ providers: [LockTelemetry] })
export class LockTelemetryModule {}
