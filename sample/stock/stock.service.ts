import { GoneException, Inject, Injectable } from '@nestjs/common';
import { currentLock, Locked } from 'nestjs-locked';
import { Database } from '../database/database.js';
import { FraudCheckService } from '../fraud-check.service.js';
import { OrderService } from '../orders/order.service.js';

export interface Receipt {
  orderId: string;
  /** The stock as this sale read it. */
  stockBefore: number;
  /** When the stock was read and written, in ms since 1970. The demo draws its timeline from these. */
  readAt: number;
  writtenAt: number;
}

@Injectable()
export class StockService {
  constructor(
    @Inject(Database) private readonly database: Database,
    @Inject(FraudCheckService) private readonly fraudCheck: FraudCheckService,
    @Inject(OrderService) private readonly orders: OrderService,
  ) {}

  async count(itemId: string): Promise<number> {
    return (await this.database.read<number>(`stock:${itemId}`)) ?? 0;
  }

  @Locked('stock:<itemId>')
  async add(itemId: string, quantity: number): Promise<number> {
    const { fencingToken } = currentLock();
    const stock = (await this.database.stampAndRead<number>(`stock:${itemId}`, fencingToken)) ?? 0;
    await this.database.writeIfStamped(`stock:${itemId}`, stock + quantity, fencingToken);
    return stock + quantity;
  }

  @Locked('stock:<itemId>')
  async buy(itemId: string): Promise<Receipt> {
    const { fencingToken } = currentLock();
    const stock = await this.database.stampAndRead<number>(`stock:${itemId}`, fencingToken);
    return this.sell(itemId, stock, (left) => this.database.writeIfStamped(`stock:${itemId}`, left, fencingToken));
  }

  /** The bug that the lock fixes, kept for the demo: buyers who arrive together all read the same stock. */
  async buyWithoutLock(itemId: string): Promise<Receipt> {
    const stock = await this.database.read<number>(`stock:${itemId}`);
    return this.sell(itemId, stock, (left) => this.database.write(`stock:${itemId}`, left));
  }

  private async sell(
    itemId: string,
    stock: number | undefined,
    save: (left: number) => Promise<void>,
  ): Promise<Receipt> {
    const readAt = Date.now();
    if (!stock) throw new GoneException('Sold out.');
    await this.fraudCheck.approve();
    await save(stock - 1);
    const writtenAt = Date.now();
    const order = await this.orders.place(itemId);
    return { orderId: order.id, stockBefore: stock, readAt, writtenAt };
  }
}
