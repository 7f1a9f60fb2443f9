// A user's unit test, for both Jest and Vitest. It is copied into the app as a .spec.ts file.
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { currentLock, LockBusyError, Locked } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';

@Injectable()
class OrderService {
  @Locked('order:<id>', { wait: 0 })
  async payOrder(id: string): Promise<string> {
    return `order ${id}, token ${currentLock().fencingToken}`;
  }
}

test('a decorated method locks a free key and rejects a busy key', async () => {
  const locks = new TestLocks();
  const app = await Test.createTestingModule({ imports: [locks.module], providers: [OrderService] }).compile();
  const orders = app.get(OrderService);
  locks.makeBusy('order:2');

  await expect(orders.payOrder('1')).resolves.toMatch(/^order 1, token \d+$/);
  await expect(orders.payOrder('2')).rejects.toThrow(LockBusyError);
  await app.close();
});
