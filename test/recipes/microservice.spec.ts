import { Catch, Controller, type RpcExceptionFilter, type Type, UseFilters } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { currentLock, LockBusyError, Locked, type LockError, LockModule, LockStoreError } from 'nestjs-locked';
import { firstValueFrom, throwError } from 'rxjs';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startRedis } from '../../tools/servers/redis.js';
import { compileModule, closeAfterTest, getLockService } from '../support/apps.js';

@Catch(LockBusyError, LockStoreError)
export class LockRpcFilter implements RpcExceptionFilter {
  catch(error: LockError) {
    return throwError(() => error.getResponse());
  }
}

@Controller()
@UseFilters(LockRpcFilter)
export class PaymentsController {
  @MessagePattern('pay')
  @Locked('order:<payment.orderId>', { wait: 200 })
  async pay(@Payload() payment: { orderId: string }) {
    return { paid: payment.orderId };
  }
}

@Controller()
class UnfilteredController {
  @Locked('order:<orderId>', { wait: 0 })
  @MessagePattern('pay')
  async pay(@Payload('orderId') orderId: string) {
    return { orderId, keys: currentLock().keys };
  }
}

let redis: Awaited<ReturnType<typeof startRedis>>;

beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

async function serve(controller: Type) {
  const tcp = { transport: Transport.TCP, options: { host: HOST, port: await findFreePort() } } as const;
  const module = await compileModule({
    imports: [LockModule.forRoot({ redis: redis.url })],
    controllers: [controller],
  });
  const app = closeAfterTest(module.createNestMicroservice(tcp));
  await app.listen();
  const client = ClientProxyFactory.create(tcp);
  closeAfterTest({ close: async () => client.close() });
  return {
    locks: await getLockService(app),
    pay: (orderId: string) => firstValueFrom(client.send('pay', { orderId })),
  };
}

describe('a locked message handler', () => {
  it("runs under its key, and without a filter answers a busy one with Nest's generic error", async () => {
    const { locks, pay } = await serve(UnfilteredController);
    expect(await pay('a1')).toEqual({ orderId: 'a1', keys: ['order:a1'] });

    const lock = await locks.acquire('order:a1');
    await expect(pay('a1')).rejects.toEqual({ status: 'error', message: 'Internal server error' });
    await lock.release();
  });

  it('tells busy from down through the filter, and names no key or host', async () => {
    const { locks, pay } = await serve(PaymentsController);
    const lock = await locks.acquire('order:a1');
    await expect(pay('a1')).rejects.toEqual({ statusCode: 409, message: 'The resource is busy. Try again shortly.' });

    await lock.release();
    expect(await pay('a1')).toEqual({ paid: 'a1' });

    await redis.kill();
    await expect(pay('a1')).rejects.toEqual({ statusCode: 503, message: 'Service Unavailable' });
    await redis.restart();
  });
});
