import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, Module, type OnModuleInit } from '@nestjs/common';
import { context, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import { Locked, LockModule, MemoryLockStore } from 'nestjs-locked';
import { LockTelemetry, LockTelemetryModule } from 'nestjs-locked/opentelemetry';
import { TestLocks } from 'nestjs-locked/testing';
import { firstValueFrom, lastValueFrom, type Observable, timer } from 'rxjs';
import { startApp } from './app.js';

@Injectable()
class Orders {
  @Locked('order:<id>')
  async pay(id: string, work: () => unknown = () => id) {
    await work();
  }

  @Locked('order:<id>')
  watch(id: string): Observable<number> {
    return timer(id.length);
  }
}

class Reader extends MetricReader {
  protected async onForceFlush() {}
  protected async onShutdown() {}
}

function registerSdk() {
  const exporter = new InMemorySpanExporter();
  const reader = new Reader();
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] }));
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  return {
    spans: () => exporter.getFinishedSpans().filter((span) => span.instrumentationScope.name === 'nestjs-locked'),
    async points() {
      const { scopeMetrics } = (await reader.collect()).resourceMetrics;
      const all = scopeMetrics.flatMap((scope) => scope.metrics);
      return Object.fromEntries(all.map(({ descriptor, dataPoints }) => [descriptor.name, dataPoints]));
    },
  };
}

afterEach(() => [context, trace, metrics].forEach((api) => api.disable()));

async function start() {
  const locks = new TestLocks();
  const { app } = await startApp({ imports: [locks.module, LockTelemetryModule], providers: [Orders] });
  return { locks, orders: app.get(Orders) };
}

/** Runs the work as a traced request, whatever its outcome, and gives the request's span id. */
const request = (work: () => Promise<unknown>) =>
  trace.getTracer('test').startActiveSpan('request', async (span) => {
    await Promise.allSettled([work()]);
    span.end();
    return span.spanContext().spanId;
  });

const ms = ([seconds, nanos]: [number, number]) => seconds * 1e3 + nanos / 1e6;

describe('spans', () => {
  it("puts the wait and the holding under each caller's own span, also when the lock is handed on", async () => {
    const sdk = registerSdk();
    const { orders } = await start();
    const requests = await Promise.all([60, 0, 0].map((work) => request(() => orders.pay('1', () => sleep(work)))));

    const [first, ...others] = requests.map((id) =>
      sdk.spans().filter((span) => span.parentSpanContext?.spanId === id),
    );
    const shared = { 'lock.name': 'order:<id>', 'lock.keys': ['order:1'], 'lock.fencing_token': expect.any(Number) };
    for (const spans of [first, ...others]) {
      expect(spans).toMatchObject([
        { name: 'lock.wait order:<id>', attributes: { ...shared, 'lock.outcome': 'acquired' } },
        { name: 'lock.hold order:<id>', attributes: { ...shared, 'lock.outcome': 'released' } },
      ]);
      expect(spans[1].startTime).toEqual(spans[0].endTime);
    }
    expect(ms(first[1].duration)).toBeGreaterThan(50);
    for (const [wait] of others) expect(ms(wait.duration)).toBeGreaterThan(50);
  });

  it('covers an Observable, and adds nothing for re-entry', async () => {
    const sdk = registerSdk();
    const { orders } = await start();
    await request(() => orders.pay('1', () => orders.pay('1')));
    const id = await request(() => lastValueFrom(orders.watch('2')));
    expect(sdk.spans().map((span) => span.parentSpanContext?.spanId === id)).toEqual([false, false, true, true]);
  });

  it('marks a loss and an outage as errors, but not a busy lock', async () => {
    const sdk = registerSdk();
    const { locks, orders } = await start();
    locks.makeBusy('order:1');
    await request(() => orders.pay('1'));
    await request(() => orders.pay('2', () => locks.lose('order:2')));
    locks.takeStoreDown();
    await request(() => orders.pay('3'));

    const seen = sdk
      .spans()
      .map(({ attributes: all, status }) => [all['lock.outcome'], status.code, all['error.type']]);
    expect(seen).toEqual([
      ['busy', SpanStatusCode.UNSET, undefined],
      ['acquired', SpanStatusCode.UNSET, undefined],
      ['lost', SpanStatusCode.ERROR, 'LockLostError'],
      ['store-error', SpanStatusCode.ERROR, 'LockStoreError'],
    ]);
  });

  it('shows the first ten keys and counts the rest', async () => {
    const sdk = registerSdk();
    const { locks } = await start();
    await request(() => locks.withLock([...'abcdefghijkl'], () => {}));
    expect(sdk.spans()[1].attributes).toMatchObject({ 'lock.keys': [...'abcdefghij'], 'lock.key_count': 12 });
  });

  it("keeps the spans of a call that is named 'leadership'", async () => {
    const sdk = registerSdk();
    const { locks } = await start();
    await request(() => locks.withLock('key', async () => {}, { name: 'leadership' }));
    expect(sdk.spans().map(({ name }) => name)).toEqual(['lock.wait leadership', 'lock.hold leadership']);
  });

  it('starts no trace of its own, and ties no leadership to a request', async () => {
    const sdk = registerSdk();
    const { locks, orders } = await start();
    await orders.pay('1');
    await request(() => firstValueFrom(locks.leadership('job')));
    expect(sdk.spans()).toEqual([]);
    expect((await sdk.points())['lock.wait.duration']).toHaveLength(2);
  });
});

describe('metrics', () => {
  it('measures in seconds and counts, by name and outcome and never by key', async () => {
    const sdk = registerSdk();
    const { locks, orders } = await start();
    await Promise.all(['1', '2', '3'].map((id) => orders.pay(id, () => sleep(30))));
    locks.makeBusy('order:4');
    await Promise.allSettled([orders.pay('4'), orders.pay('4'), orders.pay('5', () => locks.lose('order:5'))]);
    locks.takeStoreDown();
    await Promise.allSettled([orders.pay('6')]);

    const points = await sdk.points();
    const table = Object.entries(points).flatMap(([metric, series]) =>
      series.map(({ attributes, value }) => [metric, attributes, typeof value === 'number' ? value : value.count]),
    );
    const name = { 'lock.name': 'order:<id>' };
    expect(table).toEqual([
      ['lock.wait.duration', { ...name, 'lock.outcome': 'acquired' }, 4],
      ['lock.wait.duration', { ...name, 'lock.outcome': 'busy' }, 2],
      ['lock.wait.duration', { ...name, 'lock.outcome': 'store-error' }, 1],
      ['lock.hold.duration', { ...name, 'lock.outcome': 'released' }, 3],
      ['lock.hold.duration', { ...name, 'lock.outcome': 'lost' }, 1],
      ['lock.busy', name, 2],
      ['lock.lost', name, 1],
      ['lock.store.errors', name, 1],
    ]);
    const { min, buckets } = points['lock.hold.duration'][0].value as {
      min: number;
      buckets: { boundaries: number[] };
    };
    expect(min).toBeGreaterThan(0.02);
    expect(min).toBeLessThan(20);
    expect(buckets.boundaries[0]).toBe(0.001);
  });
});

describe('setting up', () => {
  it('works without an SDK, and with one that is registered later', async () => {
    const { orders } = await start();
    await request(() => orders.pay('1'));
    const sdk = registerSdk();
    await request(() => orders.pay('1'));
    expect(sdk.spans()).toHaveLength(2);
    expect((await sdk.points())['lock.hold.duration']).toMatchObject([{ value: { count: 1 } }]);
  });

  it('sees a lock that is taken while the app boots', async () => {
    @Injectable()
    class Migrations implements OnModuleInit {
      @Locked('migrations')
      async onModuleInit() {}
    }
    @Module({ providers: [Migrations] })
    class DatabaseModule {}

    const sdk = registerSdk();
    const store = new MemoryLockStore();
    @Module({ imports: [LockModule.forRoot({ store }), LockTelemetryModule] })
    class AppModule {}

    await startApp({ imports: [DatabaseModule, AppModule] });
    expect((await sdk.points())['lock.hold.duration']).toMatchObject([{ attributes: { 'lock.name': 'migrations' } }]);
  });

  it('reports on a LockModule that is not global, as a provider beside it', async () => {
    const sdk = registerSdk();
    const imports = [LockModule.forRoot({ store: new MemoryLockStore(), isGlobal: false })];
    const { locks } = await startApp({ imports, providers: [LockTelemetry] });
    await request(() => locks.withLock('key', () => {}));
    expect(sdk.spans()).toHaveLength(2);
  });
});
