import 'reflect-metadata';
import { once } from 'node:events';
import { connect } from 'node:net';
import { Controller, HttpCode, Module, Param, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import type { Body, Job, Run } from '../job.js';
import { createCaller } from './traffic.js';

const HOST = '127.0.0.1';

/** Puts a locked call behind a route of a Nest app on Fastify, and returns the port. */
export async function serve(run: Run): Promise<number> {
  const caller = createCaller();

  @Controller('jobs')
  class JobController {
    @Post(':id')
    @HttpCode(204)
    async post(@Param('id') id: string): Promise<void> {
      await run(id, caller);
    }
  }

  @Module({ controllers: [JobController] })
  class HttpModule {}

  const app = await NestFactory.create(HttpModule, new FastifyAdapter(), { logger: ['error', 'warn'] });
  await app.listen(0, HOST);
  return Number(new URL(await app.getUrl()).port);
}

/** A client with one connection for each caller. It uses bare sockets, so that the server is what limits the rate. */
export async function createHttpClient({ port, callers }: Job, body: Body): Promise<Run> {
  const sockets = Array.from({ length: callers }, () => connect({ port: port!, host: HOST, noDelay: true }));
  await Promise.all(sockets.map((socket) => once(socket.setEncoding('latin1'), 'connect')));

  return async (id, caller) => {
    const socket = sockets[caller.index];
    socket.write(`POST /jobs/${id} HTTP/1.1\r\nHost: ${HOST}\r\nContent-Length: 0\r\n\r\n`);
    let response = '';
    while (!response.includes('\r\n\r\n')) response += await new Promise<string>((read) => socket.once('data', read));
    if (!response.startsWith('HTTP/1.1 204')) throw new Error(response.split('\r\n')[0]);
    void body(caller);
  };
}
