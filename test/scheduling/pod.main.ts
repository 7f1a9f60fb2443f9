// An app with one scheduled method, which reports each tick that it runs or skips.
import 'reflect-metadata';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, Interval, ScheduleModule } from '@nestjs/schedule';
import { LockModule, LockService, OnLeader, SchedulerLock } from 'nestjs-locked';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { getCurrentTick, parseTick } from '../support/current-tick.js';

export interface PodConfig {
  redis: string;
  prefix: string;
  schedule: 'cron' | 'disabled cron' | 'interval';
  decorator: '@SchedulerLock' | '@OnLeader';
  hasScheduleModule: boolean;
  clockOffsetMs: number;
}

export type PodMessage = { type: 'ready' } | { type: 'ran' | 'skipped' | 'overlapped'; tick: number };

const config: PodConfig = JSON.parse(process.argv[2]);
const sendMessage = (message: PodMessage) => process.send!(message);

const RealDate = Date;
globalThis.Date = class extends RealDate {
  constructor(...args: unknown[]) {
    super(...((args.length > 0 ? args : [Date.now()]) as [number]));
  }

  static override now() {
    return RealDate.now() + config.clockOffsetMs;
  }
} as DateConstructor;

const Schedule =
  config.schedule === 'interval' ? Interval(500) : Cron('* * * * * *', { disabled: config.schedule !== 'cron' });
const Lock = (config.decorator === '@OnLeader' ? OnLeader('job') : SchedulerLock()) as MethodDecorator;

/** Reports a tick whose run was skipped below it, because the previous run had not ended. */
const ReportOverlap: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = async function () {
    if (!(await method.call(this))) sendMessage({ type: 'overlapped', tick: getCurrentTick() });
  };
};

@Injectable()
class Jobs {
  @Schedule
  @ReportOverlap
  @Lock
  async run() {
    sendMessage({ type: 'ran', tick: getCurrentTick() });
    return true;
  }
}

@Module({
  imports: [
    LockModule.forRoot({ redis: config.redis, prefix: config.prefix, transactions: false }),
    ...(config.hasScheduleModule ? [ScheduleModule.forRoot()] : []),
  ],
  providers: [Jobs],
})
class PodModule {}

const app = (await NestFactory.createApplicationContext(PodModule, { logger: ['error'] })).enableShutdownHooks();
const locks = app.get(LockService);
locks.events$.subscribe(({ type, keys: [key] }) => {
  if (type === 'busy' && key.startsWith('scheduler-tick:')) sendMessage({ type: 'skipped', tick: parseTick(key) });
});
await waitUntil(() => locks.ping().then(() => true));
sendMessage({ type: 'ready' });
