import { createRequire } from 'node:module';
import type { AddressInfo } from 'node:net';
import {
  type CallHandler,
  Controller,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
  Param,
  Post,
  Req,
  UseInterceptors,
} from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import { Locked, LockModule, MemoryLockStore } from 'nestjs-locked';
import { concatMap, finalize, lastValueFrom, of } from 'rxjs';
import { DataSource, type EntityManager } from 'typeorm';
import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { closeAfterTest, compileModule, isHeld, registerCleanup, startApp } from '../support/apps.js';
import { runConcurrently } from './cases.js';
import { WALLET_TABLE } from './ledger.js';
import { typeOrmOptions, Wallet } from './libraries/typeorm.js';

interface Request {
  manager: EntityManager | Promise<EntityManager>;
}

let postgres: PostgresServer;

beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.query(WALLET_TABLE);
});
afterAll(() => postgres.stop());

@Injectable()
class QueryRunnerInterceptor implements NestInterceptor {
  constructor(private readonly dataSource: DataSource) {}

  async intercept(context: ExecutionContext, next: CallHandler) {
    const runner = this.dataSource.createQueryRunner();
    await runner.connect();
    await runner.startTransaction();
    context.switchToHttp().getRequest<Request>().manager = runner.manager;
    return next.handle().pipe(
      concatMap(() => runner.commitTransaction()),
      finalize(() => void runner.release()),
    );
  }
}

/** Nest binds the handler to the async context of `next.handle()`, which is outside the transaction's callback. */
@Injectable()
class EarlyHandleInterceptor implements NestInterceptor {
  constructor(private readonly dataSource: DataSource) {}

  async intercept(context: ExecutionContext, next: CallHandler) {
    const response = next.handle();
    const runHandler = (manager: EntityManager) => {
      context.switchToHttp().getRequest<Request>().manager = manager;
      return lastValueFrom(response);
    };
    return of(await this.dataSource.transaction(runHandler));
  }
}

@Controller()
class WalletController {
  @Post('runner/:id')
  @UseInterceptors(QueryRunnerInterceptor)
  async creditTwice(@Param('id') id: string, @Req() request: Request) {
    await this.credit(id, await request.manager);
    await this.credit(id, await request.manager);
  }

  @Post('early/:id')
  @UseInterceptors(EarlyHandleInterceptor)
  async creditOnce(@Param('id') id: string, @Req() request: Request) {
    await this.credit(id, await request.manager);
  }

  @Locked('wallet:<id>')
  async credit(id: string, manager: EntityManager) {
    const { balance } = await manager.findOneByOrFail(Wallet, { id });
    await manager.update(Wallet, { id }, { balance: balance + 1 });
  }
}

it.each([
  ['a QueryRunner', 'runner', 80],
  ['a callback, after next.handle()', 'early', 40],
])('loses no update in 40 requests whose interceptor begins a transaction with %s', async (_name, path, balance) => {
  const module = await compileModule({
    imports: [
      TypeOrmModule.forRoot(typeOrmOptions(postgres.url)),
      LockModule.forRoot({ store: new MemoryLockStore() }),
    ],
    controllers: [WalletController],
  });
  const app = closeAfterTest(module.createNestApplication());
  await app.listen(0, '127.0.0.1');
  await postgres.query('INSERT INTO wallet VALUES ($1, 0)', [path]);

  const url = `http://127.0.0.1:${(app.getHttpServer().address() as AddressInfo).port}/${path}/${path}`;
  const statuses = await runConcurrently(40, () => fetch(url, { method: 'POST' }).then(({ status }) => status));
  expect(new Set(statuses)).toEqual(new Set([201]));
  expect(await postgres.query('SELECT balance FROM wallet WHERE id = $1', [path])).toEqual([{ balance }]);
});

it('instruments a library that is loaded after start-up', async () => {
  const { locks } = await startApp({ store: new MemoryLockStore(), transactions: undefined });
  const db = createRequire(import.meta.url)('knex')({ client: 'pg', connection: postgres.url });
  registerCleanup(() => db.destroy());
  await db.raw('SELECT 1');

  // The body runs no statement, so only the adapter's scope retains the lock.
  expect(await db.transaction(() => locks.withLock('a', () => {}).then(() => isHeld(locks, 'a')))).toBe(true);
});
