import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';

/** Stands for any slow call between a read and a write: the gap in which another server reads the same row. */
@Injectable()
export class FraudCheckService {
  async approve(): Promise<void> {
    await sleep(Number(process.env.FRAUD_CHECK_MS ?? 100));
  }
}
