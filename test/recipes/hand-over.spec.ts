import { BullModule, InjectQueue, Processor, WorkerHost } from '@nestjs/bullmq';
import { ConflictException, Injectable } from '@nestjs/common';
import type { Job, Queue } from 'bullmq';
import { LockBusyError, Locked, LockLostError, LockService } from 'nestjs-locked';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { errors, createGate, isHeld, startApp } from '../support/apps.js';

@Injectable()
export class Payouts {
  constructor(
    private readonly locks: LockService,
    @InjectQueue('payouts') private readonly queue: Queue,
  ) {}

  async request(accountId: string) {
    const lock = await this.locks.acquire(`account:${accountId}`);
    const ticket = await lock.transfer({ within: 60_000 });
    await this.queue.add('pay', { accountId, ticket });
  }
}

class Bank {
  readonly paid: string[] = [];
  readonly confirmed = createGate();

  @Locked('account:<accountId>')
  async payOut(accountId: string) {
    this.paid.push(accountId);
    await this.confirmed.opened;
  }
}

@Processor('payouts')
export class PayoutProcessor extends WorkerHost {
  constructor(
    private readonly locks: LockService,
    private readonly bank: Bank,
  ) {
    super();
  }

  async process({ data }: Job<{ accountId: string; ticket: string }>) {
    await using lock = await this.locks.resume(data.ticket);
    await lock.reenter(() => this.bank.payOut(data.accountId));
  }
}

class Pages {
  readonly texts: string[] = [];

  async write(_id: string, text: string) {
    this.texts.push(text);
  }
}

@Injectable()
export class Editing {
  constructor(
    private readonly locks: LockService,
    private readonly pages: Pages,
  ) {}

  async open(pageId: string, user: string) {
    const lock = await this.locks.acquire(`page:${pageId}`, { wait: 0, name: user });
    return lock.transfer({ within: 300_000 });
  }

  async save(pageId: string, text: string, ticket: string) {
    await using lock = await this.locks.resume(ticket);
    if (lock.keys[0] !== `page:${pageId}`) throw new ConflictException('The ticket is for another page.');
    await this.pages.write(pageId, text);
    return await lock.transfer({ within: 300_000 });
  }

  async close(ticket: string) {
    await (await this.locks.resume(ticket)).release();
  }
}

let redis: RedisServer;

beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

it('a BullMQ worker finishes under the lock that a request took, even after that app has closed', async () => {
  const imports = () => [
    BullModule.forRoot({ connection: { host: redis.host, port: redis.port } }),
    BullModule.registerQueue({ name: 'payouts' }),
  ];
  const web = await startApp({ redis: redis.url }, { imports: imports(), providers: [Payouts] });
  const { locks: rival } = await startApp({ redis: redis.url });
  await web.app.get(Payouts).request('ada');
  const next = rival.withLock('account:ada', async () => [...bank.paid], { wait: 30_000 });
  await web.close();

  const worker = await startApp({ redis: redis.url }, { imports: imports(), providers: [PayoutProcessor, Bank] });
  const bank = worker.app.get(Bank);
  await waitUntil(() => bank.paid.length === 1);
  expect((await rival.inspect('account:ada')).waiting).toBe(1);
  bank.confirmed.open();

  expect(await next).toEqual(['ada']);
  expect(errors).toEqual([]);
});

describe('an edit lock', () => {
  async function startEditor() {
    const { app, locks } = await startApp({ redis: redis.url }, { providers: [Editing, Pages] });
    return { locks, editing: app.get(Editing), pages: app.get(Pages) };
  }

  it("lasts across one user's requests to any instance, and tells the others who has it", async () => {
    const [first, second] = [await startEditor(), await startEditor()];
    const opened = await first.editing.open('home', 'ada');
    const saved = await second.editing.save('home', 'Hello', opened);

    const refusal = await first.editing.open('home', 'grace').catch((error) => error);
    expect(refusal).toBeInstanceOf(LockBusyError);
    expect(refusal.holder.name).toBe('ada');
    await expect(second.editing.save('home', 'From a stale tab', opened)).rejects.toThrow(LockLostError);
    expect(second.pages.texts).toEqual(['Hello']);

    await first.editing.close(saved);
    expect(await isHeld(first.locks, 'page:home')).toBe(false);
  });

  it("does not let one page's ticket save another", async () => {
    const { editing, pages } = await startEditor();

    await expect(editing.save('home', 'Hello', await editing.open('about', 'ada'))).rejects.toThrow(ConflictException);
    expect(pages.texts).toEqual([]);
  });
});
