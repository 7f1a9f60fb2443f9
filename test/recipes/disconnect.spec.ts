import type { ServerResponse } from 'node:http';
import { Controller, createParamDecorator, HttpException, Param, Post } from '@nestjs/common';
import { Locked, LockModule, MemoryLockStore } from 'nestjs-locked';
import { HOST } from '../../tools/servers/ports.js';
import { compileModule, errors, closeAfterTest, getLockService, waitForWaiters } from '../support/apps.js';
import { FastifyAdapter } from '@nestjs/platform-fastify';

export const ClientGone = createParamDecorator((_, context) => {
  const reply = context.switchToHttp().getResponse();
  const response: ServerResponse = reply.raw ?? reply; // Fastify or Express
  const controller = new AbortController();
  const abort = () => controller.abort(new HttpException('The client has left.', 499));
  if (response.destroyed) abort();
  else response.once('close', () => response.writableFinished || abort());
  return controller.signal;
});

@Controller()
class Bookings {
  readonly booked: string[] = [];

  @Post('seats/:seat')
  @Locked('seat:<seat>', { signal: (_seat: string, gone: AbortSignal) => gone })
  async book(@Param('seat') seat: string, @ClientGone() _gone: AbortSignal) {
    this.booked.push(seat);
  }
}

it.each(['Express', 'Fastify'])('on %s, a request whose client has left gives up its place', async (platform) => {
  const imports = [LockModule.forRoot({ store: new MemoryLockStore() })];
  const module = await compileModule({ imports, controllers: [Bookings] });
  const app = closeAfterTest(
    platform === 'Fastify' ? module.createNestApplication(new FastifyAdapter()) : module.createNestApplication(),
  );
  await app.listen(0, HOST);
  const [locks, url, client] = [await getLockService(app), `${await app.getUrl()}/seats/1A`, new AbortController()];
  const held = await locks.acquire('seat:1A');

  const leaving = fetch(url, { method: 'POST', signal: client.signal }).catch(() => 'left');
  const staying = fetch(url, { method: 'POST' });
  await waitForWaiters(locks, 'seat:1A', 2);
  client.abort();
  await waitForWaiters(locks, 'seat:1A', 1);
  await held.release();

  expect([await leaving, (await staying).status]).toEqual(['left', 201]);
  expect([app.get(Bookings).booked, errors]).toEqual([['1A'], []]);
});
