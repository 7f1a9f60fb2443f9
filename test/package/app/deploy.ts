// The server that checkDeploy() terminates with SIGTERM. It prints one event name per line.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Global, Injectable, Module, Param } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, Transport } from '@nestjs/microservices';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Cron, ScheduleModule } from '@nestjs/schedule';
import { Locked, LockModule, LockService } from 'nestjs-locked';

const [redis, platform, httpPort, tcpPort] = process.argv.slice(2);

/** Resolves when the test writes `command` to stdin. */
function waitForCommand(command: string): Promise<void> {
  return new Promise((resolve) => process.stdin.on('data', (text) => text.includes(command) && resolve()));
}

const [proceed, finishCron] = [waitForCommand('proceed'), waitForCommand('finish')];

class Pool {
  onApplicationShutdown(): void {
    console.log('pool-closed');
  }
}

const createPoolModule = (global: boolean) => ({ module: class PoolModule {}, global, providers: [Pool] });

@Global()
@Module({ imports: [createPoolModule(false)], providers: [Pool] })
class DatabaseModule {}

@Injectable()
class JobService {
  constructor(private readonly locks: LockService) {}

  onApplicationBootstrap(): void {
    this.locks.leadership('reports').subscribe((lock) => console.log(lock ? 'elected' : 'resigned'));
    void this.runLockLoop();
    void this.runLockLoop();
  }

  @Cron('* * * * * *')
  @Locked('cron', { onBusy: 'skip' })
  async createReport(): Promise<void> {
    console.log('cron-started');
    await finishCron;
    console.log('cron-finished');
  }

  /** With two concurrent loops, the key always has a holder or a waiter. */
  private async runLockLoop(): Promise<void> {
    try {
      for (;;) await this.locks.withLock('loop', () => sleep(20));
    } catch {
      console.log('loop-rejected');
    }
  }
}

@Controller()
class AppController {
  constructor(private readonly locks: LockService) {}

  @Get('queued')
  async getQueued(): Promise<void> {
    console.log('accepted');
    await this.locks.withLock('queued', () => proceed);
  }

  @Get('delayed')
  async getDelayed(): Promise<void> {
    console.log('accepted');
    await proceed;
    await this.locks.withLock('free', () => sleep(5));
  }

  @Get('quick/:id')
  @Locked('quick:<id>')
  async getQuick(@Param('id') id: string): Promise<string> {
    return id;
  }

  @EventPattern('event')
  @Locked('event')
  async handleEvent(_data: unknown): Promise<void> {
    console.log('event-ran');
  }
}

@Module({
  imports: [
    createPoolModule(true),
    LockModule.forRoot({ redis }),
    DatabaseModule,
    createPoolModule(false),
    ScheduleModule.forRoot(),
  ],
  controllers: [AppController],
  providers: [JobService, Pool],
})
class AppModule {
  /** Nest 12 closes the transports as soon as this hook has run in every module. */
  async beforeApplicationShutdown(): Promise<void> {
    const drain = waitForCommand('drain');
    console.log('shutting-down');
    await drain;
  }
}

async function main(): Promise<void> {
  const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  const app = await NestFactory.create(AppModule, adapter, { logger: false });
  app.connectMicroservice({ transport: Transport.TCP, options: { host: '127.0.0.1', port: Number(tcpPort) } });
  app.enableShutdownHooks();
  await app.startAllMicroservices();
  await app.listen(httpPort, '127.0.0.1');
  console.log('listening');
}

void main();
