import { BadRequestException, Body, Controller, Get, Inject, Param, ParseIntPipe, Post } from '@nestjs/common';
import { type Receipt, StockService } from './stock.service.js';

@Controller('items/:id')
export class StockController {
  constructor(@Inject(StockService) private readonly stock: StockService) {}

  @Get()
  async count(@Param('id') id: string): Promise<{ stock: number }> {
    return { stock: await this.stock.count(id) };
  }

  @Post('stock')
  async add(@Param('id') id: string, @Body('quantity', ParseIntPipe) quantity: number): Promise<{ stock: number }> {
    if (quantity < 1) throw new BadRequestException('quantity must be at least 1.');
    return { stock: await this.stock.add(id, quantity) };
  }

  @Post('buy')
  buy(@Param('id') id: string): Promise<Receipt> {
    return this.stock.buy(id);
  }

  @Post('buy-without-lock')
  buyWithoutLock(@Param('id') id: string): Promise<Receipt> {
    return this.stock.buyWithoutLock(id);
  }
}
