import { Body, Controller, Get, Inject, Param, ParseEnumPipe, ParseUUIDPipe, Patch } from '@nestjs/common';
import { type Order, OrderStatus } from './order.js';
import { OrderService } from './order.service.js';

@Controller('orders/:id')
export class OrderController {
  constructor(@Inject(OrderService) private readonly orders: OrderService) {}

  @Get()
  find(@Param('id', ParseUUIDPipe) id: string): Promise<Order> {
    return this.orders.find(id);
  }

  @Patch()
  changeStatus(
    @Param('id', ParseUUIDPipe) id: string,
    @Body('status', new ParseEnumPipe(OrderStatus)) status: OrderStatus,
  ): Promise<Order> {
    return this.orders.changeStatus(id, status);
  }
}
