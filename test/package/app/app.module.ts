// Replaces the root module of the app that `nest new` generates.
import { Controller, Get, Module, Param } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Locked, LockModule } from 'nestjs-locked';

const redis = new Redis(process.env.REDIS_URL!);

@Controller('orders')
class OrderController {
  @Get(':id')
  @Locked('order:<id>')
  async getLockState(@Param('id') id: string): Promise<{ isLocked: boolean }> {
    return { isLocked: (await redis.exists(`lock:order:${id}`)) === 1 };
  }
}

@Module({ imports: [LockModule.forRoot({ redis })], controllers: [OrderController] })
export class AppModule {}
