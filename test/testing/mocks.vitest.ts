// Run by vitest.spec.ts, under the real Vitest.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { currentLock, Locked, LockReentryError } from 'nestjs-locked';
import { TestLocks } from 'nestjs-locked/testing';
import pLimit from 'p-limit';
import { afterEach, describe, expect, it, vi } from 'vitest';

class Wallet {
  balance = 0;

  @Locked('wallet:1')
  async run<T>(work: () => Promise<T>) {
    return await work();
  }

  @Locked('wallet:1')
  async credit(meanwhile: () => unknown = () => {}) {
    const { balance } = this;
    await meanwhile();
    this.balance = balance + 1;
    return currentLock().fencingToken;
  }
}

const warn = vi.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
const createWallet = (settings = {}) => new TestLocks(settings).bind(new Wallet());

afterEach(() => {
  vi.useRealTimers();
  warn.mockClear();
});

type Work = () => Promise<unknown>;

describe.each([
  ['returns the promise', (work: Work) => work()],
  ['is async', async (work: Work) => work()],
  ['awaits first', async (work: Work) => (await 'begin', await work())],
  ['chains', (work: Work) => Promise.resolve().then(work)],
])('a mocked transaction that %s', (_, implementation) => {
  it.each(['real', 'fake'])('lets its calls re-enter, under %s timers', async (timers) => {
    if (timers === 'fake') vi.useFakeTimers();
    const [wallet, transaction] = [createWallet(), vi.fn(implementation)];
    await wallet.run(() => transaction(() => wallet.credit()));
    await wallet.run(() => transaction(async () => (await wallet.credit(), wallet.credit())));
    expect(wallet.balance).toBe(3);
    expect(warn.mock.calls).toEqual([[expect.stringContaining('lock.reenter')]]);
  });

  it('does not let a void call re-enter', async () => {
    const [wallet, transaction] = [createWallet(), vi.fn(implementation)];
    await wallet.credit(() => transaction(() => (void wallet.credit(), sleep(20))));
    await vi.waitFor(() => expect(wallet.balance).toBe(2));
  });
});

it('a nested method that is spied on re-enters, unless it is not awaited', async () => {
  const wallet = createWallet();
  const credit = vi.spyOn(wallet, 'credit');
  await wallet.run(async () => {
    expect(await wallet.credit()).toBe(currentLock().fencingToken);
    void wallet.credit();
    await sleep(20);
    expect(wallet.balance).toBe(1);
  });
  await vi.waitFor(() => expect(credit).toHaveResolvedTimes(2));
});

it('work that the holder does not await queues, beside a slow mock', async () => {
  const [wallet, charge] = [createWallet(), vi.fn(() => sleep(20).then())];
  const notify = async () => (await 1, await 2, await wallet.credit());
  await wallet.credit(() => (void notify().catch(() => {}), charge()));
  await vi.waitFor(() => expect(wallet.balance).toBe(2));
  expect(warn).not.toHaveBeenCalled();
});

it('an await that a callback hides stays hidden', async () => {
  const wallet = createWallet({ wait: 50 });
  const awaitInCallback = () =>
    new Promise((resolve, reject) => wallet.credit().then((token) => resolve(token), reject));
  await expect(wallet.run(awaitInCallback)).rejects.toThrow(LockReentryError);
});

it('p-limit has the shape of a mock, so it passes with the warning', async () => {
  const wallet = createWallet();
  await wallet.run(() => pLimit(1)(() => wallet.credit()));
  expect(warn.mock.calls).toEqual([[expect.stringContaining('lock.reenter')]]);
});

// These fail on purpose, to show what Vitest prints.
describe('printed', () => {
  it.each([
    ['busy', (locks: TestLocks) => void locks.makeBusy('wallet:1')],
    ['store', (locks: TestLocks) => void locks.takeStoreDown()],
    ['lost', (locks: TestLocks) => () => locks.lose('wallet:1')],
  ])('%s', async (_, injectFault) => {
    const locks = new TestLocks();
    await locks.bind(new Wallet()).credit(injectFault(locks));
  });
});
