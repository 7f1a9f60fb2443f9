import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { LockBusyError, LockLostError } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import { Bank, OrderService } from './order.service.js';

beforeEach(() => Logger.overrideLogger(false));

// The examples of docs/testing.md.

test('a busy order is not charged', async () => {
  const locks = new TestLocks();
  const app = await Test.createTestingModule({ imports: [locks.module], providers: [OrderService, Bank] }).compile();
  const charge = jest.spyOn(app.get(Bank), 'charge');

  locks.makeBusy('order:1');

  await expect(app.get(OrderService).pay('1')).rejects.toThrow(LockBusyError);
  expect(charge).not.toHaveBeenCalled();
});

test('a payment fails if its lock is lost', async () => {
  const locks = new TestLocks();
  const bank = { charge: async () => locks.lose('order:1') };
  const orders = locks.bind(new OrderService(bank, locks));

  await expect(orders.pay('1')).rejects.toThrow(LockLostError);
});
