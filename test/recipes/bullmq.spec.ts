import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import type { Provider } from '@nestjs/common';
import { DelayedError, type Job, type Queue } from 'bullmq';
import { LockModule, LockService } from 'nestjs-locked';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bootModule, createGate, getLockService } from '../support/apps.js';

class Billing {
  readonly billed: string[] = [];
  pause: Promise<void> | undefined;

  async bill(customerId: string) {
    this.billed.push(customerId);
    await this.pause;
    if (customerId === 'broke') throw new Error('Card declined');
  }
}

@Processor('invoices', { concurrency: 2 })
export class InvoiceProcessor extends WorkerHost {
  constructor(
    private readonly locks: LockService,
    private readonly billing: Billing,
  ) {
    super();
  }

  async process(job: Job<{ customerId: string }>, token?: string) {
    const { customerId } = job.data;
    const bill = () => this.billing.bill(customerId).then(() => 'billed');
    const outcome = await this.locks.withLock(`customer:${customerId}`, bill, { onBusy: 'skip' });
    if (outcome) return outcome;

    await job.moveToDelayed(Date.now() + 500, token);
    throw new DelayedError();
  }
}

let redis: Awaited<ReturnType<typeof startRedis>>;

beforeAll(async () => {
  redis = await startRedis();
});
afterEach(async () => {
  await redis.client.flushall();
});
afterAll(() => redis.stop());

const queueImports = () => [
  BullModule.forRoot({ connection: { host: redis.host, port: redis.port } }),
  BullModule.registerQueue({ name: 'invoices' }),
  LockModule.forRoot({ redis: redis.url }),
];

async function startApps(processor: Provider = InvoiceProcessor) {
  const producer = await bootModule({ imports: queueImports() });
  const worker = await bootModule({ imports: queueImports(), providers: [processor, Billing] });
  await getLockService(worker);
  const queue = producer.get<Queue>(getQueueToken('invoices'));
  const add = async (customerId: string) => (await queue.add('bill', { customerId }, { attempts: 1 })).id!;
  const untilState = (id: string, state: string) =>
    waitUntil(async () => (await queue.getJobState(id)) === state).then(() => queue.getJob(id));
  return { locks: await getLockService(producer), worker, billing: worker.get(Billing), queue, add, untilState };
}

describe('a BullMQ processor', () => {
  it('delays a busy job as often as it takes, without using its one attempt or marking it done', async () => {
    const { locks, billing, queue, add, untilState } = await startApps();
    const lock = await locks.acquire('customer:ada');
    const id = await add('ada');

    await waitUntil(async () => (await queue.getJob(id))!.attemptsStarted >= 2);
    expect(await untilState(id, 'delayed')).toMatchObject({ attemptsMade: 0 });
    expect(await queue.getJobCounts('completed', 'failed')).toEqual({ completed: 0, failed: 0 });
    expect(billing.billed).toEqual([]);

    await lock.release();
    expect(await untilState(id, 'completed')).toMatchObject({ attemptsMade: 1, returnvalue: 'billed' });
    expect(billing.billed).toEqual(['ada']);
  });

  it("fails the job on the work's own error", async () => {
    const { add, untilState } = await startApps();

    expect(await untilState(await add('broke'), 'failed')).toMatchObject({ failedReason: 'Card declined' });
  });

  const useFactory = (locks: LockService, billing: Billing) => new InvoiceProcessor(locks, billing);

  it.each([
    ['class', InvoiceProcessor],
    ['factory', { provide: InvoiceProcessor, useFactory, inject: [LockService, Billing] }],
  ])('from a %s finishes its job in a shutdown, and takes none that would be refused', async (_kind, processor) => {
    const { worker, billing, queue, add, untilState } = await startApps(processor);
    const finish = createGate();
    billing.pause = finish.opened;
    const running = await add('ada');
    await waitUntil(() => billing.billed.length === 1);

    const closed = worker.close();
    await waitUntil(() => worker.get(InvoiceProcessor).worker.closing !== undefined);
    const late = await add('grace');
    finish.open();
    await closed;

    await untilState(running, 'completed');
    expect(await queue.getJobState(late)).toBe('waiting');
  });
});
