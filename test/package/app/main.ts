// A user's app. It is compiled and run outside the checkout, against the installed package.
import 'reflect-metadata';
import { equal, ok } from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { HttpException, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { currentLock, LockBusyError, Locked, LockModule, LockService } from 'nestjs-locked';

const url = process.argv[2];
const redis = new Redis(url);
const id = String(process.pid);

@Injectable()
class CounterService {
  constructor(readonly locks: LockService) {}

  @Locked('counter:<id>')
  async increment(id: string): Promise<number> {
    equal(await redis.exists(`lock:counter:${id}`), 1);
    const count = Number(await redis.get(id));
    await sleep(5);
    await redis.set(id, count + 1);
    return currentLock().fencingToken;
  }
}

@Module({ imports: [LockModule.forRoot({ redis: url })], providers: [CounterService] })
class AppWithUrl {}

@Module({ imports: [LockModule.forRootAsync({ useFactory: () => ({ redis }) })], providers: [CounterService] })
class AppWithOwnClient {}

async function main(): Promise<void> {
  const startApp = (module: typeof AppWithUrl) => NestFactory.createApplicationContext(module, { logger: ['warn'] });
  const apps = [await startApp(AppWithUrl), await startApp(AppWithOwnClient)];
  const counters = apps.map((app) => app.get(CounterService));

  const tokens = await Promise.all(Array.from({ length: 20 }, (_, index) => counters[index % 2].increment(id)));
  equal(await redis.get(id), '20');
  equal(new Set(tokens).size, 20);

  const lock = await counters[0].locks.acquire(`held:${id}`);
  const busyError = await counters[1].locks.acquire(`held:${id}`, { wait: 0 }).catch((error: unknown) => error);
  ok(busyError instanceof LockBusyError && busyError instanceof HttpException);
  equal(busyError.getStatus(), 409);
  await lock.release();

  for (const app of apps) await app.close();
  await redis.quit();
  console.log('locked');
}

void main();
