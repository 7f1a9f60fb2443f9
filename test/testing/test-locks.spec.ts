import { jest } from '@jest/globals';
import { Logger, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { LockBusyError, LockLostError, LockModule, LockService, LockStoreError, LockUsageError } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import { firstValueFrom } from 'rxjs';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { Bank, OrderService } from './order.service.js';

let locks: TestLocks;
let orders: OrderService;

beforeEach(async () => {
  locks = new TestLocks();
  const app = await Test.createTestingModule({ imports: [locks.module], providers: [OrderService, Bank] }).compile();
  orders = app.get(OrderService);
  Logger.overrideLogger(false);
});

// No timer fires unless a test says so: nothing here may depend on one.
beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

describe('setting up', () => {
  it('serves decorated methods and LockService from one import', async () => {
    const keys: unknown[] = [];
    locks.events$.subscribe((event) => event.type === 'acquired' && keys.push(event.keys));
    expect([await orders.pay('1'), await orders.merge('2', '3')]).toEqual(['paid', 'paid']);
    expect(keys).toEqual([['order:1'], ['order:2', 'order:3']]);
  });

  it('serves a service built with new', async () => {
    const locks = new TestLocks();
    const orders = locks.bind(new OrderService(new Bank(), locks));
    expect(await orders.merge('1', '2')).toBe('paid');
    locks.makeBusy('order:1');
    await expect(orders.pay('1')).rejects.toThrow(LockBusyError);
  });

  it("takes the place of an app's own store", async () => {
    jest.useRealTimers();
    const redis = `redis://${HOST}:${await findFreePort()}`;
    @Module({ imports: [LockModule.forRootAsync({ useFactory: () => ({ redis }) })], providers: [OrderService, Bank] })
    class AppModule {}

    const locks = new TestLocks();
    const app = await locks.override(Test.createTestingModule({ imports: [AppModule] })).compile();
    await app.init();
    expect(app.get(LockService)).toBe(locks);
    expect(await app.get(OrderService).pay('1')).toBe('paid');
    locks.makeBusy('order:1');
    await expect(app.get(OrderService).pay('1')).rejects.toThrow(LockBusyError);
    await app.close();
  });

  it('keeps the locks of two tests apart', async () => {
    await locks.acquire('order:1');
    expect(await new TestLocks().tryAcquire('order:1')).not.toBeNull();
  });

  it('closes at once, whatever the test left held or waiting', async () => {
    const locks = new TestLocks();
    const app = await (await Test.createTestingModule({ imports: [locks.module] }).compile()).init();
    app.useLogger(false);
    const { signal } = await locks.acquire('key');
    locks.makeBusy('busy');
    const waiting = Promise.allSettled(['key', 'busy'].map((key) => locks.acquire(key, { wait: Infinity })));
    await app.close();
    expect(signal.aborted).toBe(true);
    expect(await waiting).toEqual(Array(2).fill({ status: 'rejected', reason: expect.any(LockStoreError) }));
    expect(jest.getTimerCount()).toBe(0);
  });

  it('checks settings, keys and options as the real module does', async () => {
    expect(() => new TestLocks({ wait: -1 })).toThrow(/TestLocks: the option "wait"/);
    expect(() => locks.makeBusy('')).toThrow(LockUsageError);
    await expect(orders.pay('')).rejects.toThrow(LockUsageError);
  });
});

describe('a busy lock', () => {
  it('turns calls away without a wait, until it is freed', async () => {
    const free = locks.makeBusy('order:1');
    await expect(orders.pay('1')).rejects.toThrow(LockBusyError);
    free();
    await expect(orders.pay('1')).resolves.toBe('paid');
  });

  it('makes every kind of call do what it does when busy, and spares other keys', async () => {
    const types: string[] = [];
    locks.events$.subscribe(({ type }) => types.push(type));
    locks.makeBusy('order:1');
    expect(await orders.remind('1')).toBeUndefined();
    expect(await locks.tryAcquire('order:1')).toBeNull();
    await expect(orders.merge('0', '1')).rejects.toHaveProperty(
      'details',
      expect.stringContaining('"order:1" is busy'),
    );
    expect(types).toEqual(['busy', 'busy', 'busy']);
    expect(await orders.pay('0')).toBe('paid');
  });

  it('can still be re-entered by a section that holds it', async () => {
    const result = locks.withLock('order:1', () => {
      locks.makeBusy('order:1');
      return orders.pay('1');
    });
    expect(await result).toBe('paid');
  });

  it('makes the app a follower, if it is that of a leadership', async () => {
    const free = locks.makeBusy('leader:reports');
    expect(await orders.report()).toBeUndefined();
    await jest.runAllTimersAsync();
    free();
    await firstValueFrom(locks.leadership('reports'));
    expect(await orders.report()).toBe('reported');
  });

  it('keeps a call with no end to its wait waiting, until it is freed or cancelled', async () => {
    const free = locks.makeBusy('key');
    const cancel = new AbortController();
    const cancelled = locks.acquire('key', { wait: Infinity, signal: cancel.signal });
    const body = jest.fn();
    const patient = locks.withLock('key', body, { wait: Infinity });
    cancel.abort('gone');
    await expect(cancelled).rejects.toBe('gone');
    expect(body).not.toHaveBeenCalled();
    free();
    await patient;
    expect(body).toHaveBeenCalled();
  });
});

describe('a lost lock', () => {
  it('aborts the signal at once, and is free for the next caller', async () => {
    const lost = await locks.acquire('key', { minHold: 5_000 });
    locks.lose('key');
    expect(lost.signal.reason).toBeInstanceOf(LockLostError);
    const next = await locks.acquire('key', { wait: 0 });
    await lost.release();
    expect(next.fencingToken).toBeGreaterThan(lost.fencingToken);
    expect(await locks.tryAcquire('key')).toBeNull();
  });

  it('is lost by all its readers', async () => {
    const readers = await Promise.all([1, 2].map(() => locks.acquire('key', { mode: 'shared' })));
    locks.lose('key');
    expect(readers.map(({ signal }) => signal.aborted)).toEqual([true, true]);
  });

  it('must be held, and the error shows what is', async () => {
    await locks.acquire('order:2');
    expect(() => locks.lose('order:1')).toThrow('nobody holds "order:1" (held: "order:2")');
  });
});

describe('a store that is down', () => {
  it('fails calls until it is back', async () => {
    const restore = locks.takeStoreDown();
    await expect(orders.pay('1')).rejects.toThrow(LockStoreError);
    restore();
    await expect(orders.pay('1')).resolves.toBe('paid');
  });

  it('fails a skipping call and the operations too, lets running work end, and leaves no timer', async () => {
    const held = await locks.acquire('key');
    const restore = locks.takeStoreDown();
    await expect(orders.remind('1')).rejects.toThrow(LockStoreError);
    await expect(locks.ping()).rejects.toThrow(LockStoreError);
    await expect(locks.inspect('key')).rejects.toThrow(LockStoreError);
    await held.release();
    expect(jest.getTimerCount()).toBe(0);
    restore();
    expect(await locks.tryAcquire('key')).not.toBeNull();
  });
});
