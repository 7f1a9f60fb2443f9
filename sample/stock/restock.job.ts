import { Inject, Injectable, Logger } from '@nestjs/common';
import { Cron, CronExpression } from '@nestjs/schedule';
import { SchedulerLock } from 'nestjs-locked';
import { StockService } from './stock.service.js';

@Injectable()
export class RestockJob {
  private readonly logger = new Logger(RestockJob.name);

  constructor(@Inject(StockService) private readonly stock: StockService) {}

  /** Every server fires, and one runs each tick. */
  @Cron(CronExpression.EVERY_MINUTE, { name: 'restock' })
  @SchedulerLock()
  async bakeBread(): Promise<void> {
    const loaves = await this.stock.add('bread', 10);
    this.logger.log(`Baked 10 loaves, which makes ${loaves}.`);
  }
}
