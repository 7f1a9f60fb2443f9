import { Injectable } from '@nestjs/common';
import { Interval } from '@nestjs/schedule';
import { SchedulerLock } from 'nestjs-locked';
import { getCurrentTick } from '../../support/current-tick.js';
import { JOB_INTERVAL_MS } from '../protocol.js';
import { sendMessage } from './coordinator.js';

@Injectable()
export class ScheduledJob {
  @Interval('job', JOB_INTERVAL_MS)
  @SchedulerLock()
  async run(): Promise<void> {
    sendMessage({ type: 'tick', tick: getCurrentTick() });
  }
}
