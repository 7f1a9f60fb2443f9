import {
  type CallHandler,
  Controller,
  type ExecutionContext,
  Get,
  Inject,
  Injectable,
  type NestInterceptor,
  UseInterceptors,
} from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import { Locked, LockModule, LockService, MemoryLockStore } from 'nestjs-locked';
import { from, lastValueFrom } from 'rxjs';
import { compileModule, closeAfterTest } from '../support/apps.js';

@Injectable()
class InScope implements NestInterceptor {
  constructor(@Inject(LockService) private readonly locks: LockService) {}

  intercept(_context: ExecutionContext, next: CallHandler) {
    return from(this.locks.scope(() => lastValueFrom(next.handle())));
  }
}

@Injectable()
class UnderLock implements NestInterceptor {
  constructor(@Inject(LockService) private readonly locks: LockService) {}

  intercept(_context: ExecutionContext, next: CallHandler) {
    return this.locks.withLock('wallet', () => next.handle());
  }
}

@Controller()
class Wallets {
  balance = 0;
  readonly detached: Promise<void>[] = [];

  @Get('scope')
  @UseInterceptors(InScope)
  inScope() {
    return this.creditThrice();
  }

  @Get('lock')
  @UseInterceptors(UnderLock)
  underLock() {
    return this.creditThrice();
  }

  private async creditThrice() {
    await this.credit();
    await this.credit();
    this.detached.push(this.credit());
    const { balance } = this;
    await sleep(20);
    return { ranBeside: this.balance !== balance };
  }

  @Locked('wallet')
  private async credit() {
    const { balance } = this;
    await sleep(1);
    this.balance = balance + 1;
  }
}

it.each(['scope', 'lock'])(
  "lets a route's awaited calls, and no others, re-enter its interceptor's %s",
  async (path) => {
    const module = await compileModule({
      imports: [LockModule.forRoot({ store: new MemoryLockStore() })],
      controllers: [Wallets],
    });
    const app = closeAfterTest(module.createNestApplication());
    await app.listen(0, '127.0.0.1');
    const url = `${await app.getUrl()}/${path}`;
    const bodies = await Promise.all([1, 2, 3].map(async () => (await fetch(url)).json()));
    await Promise.all(app.get(Wallets).detached);
    expect([bodies, app.get(Wallets).balance]).toEqual([Array(3).fill({ ranBeside: false }), 9]);
  },
);
