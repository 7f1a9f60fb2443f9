import 'reflect-metadata';
import { Injectable } from '@nestjs/common';
import { currentLock, Locked, LockService, OnLeader } from 'nestjs-locked';

@Injectable()
export class Bank {
  async charge(_id: string, _signal: AbortSignal): Promise<void> {}
}

@Injectable()
export class OrderService {
  constructor(
    private readonly bank: Bank,
    private readonly locks: LockService,
  ) {}

  @Locked('order:<id>')
  async pay(id: string) {
    await this.bank.charge(id, currentLock().signal);
    return 'paid';
  }

  @Locked('order:<id>', { onBusy: 'skip' })
  async remind(id: string): Promise<string | undefined> {
    return `reminded ${id}`;
  }

  @OnLeader('reports')
  async report(): Promise<string | undefined> {
    return 'reported';
  }

  merge(from: string, to: string) {
    return this.locks.withLock([`order:${from}`, `order:${to}`], () => this.pay(to));
  }
}
