import 'reflect-metadata';
import { type DynamicModule, type INestApplicationContext, Injectable, Module, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { Body, Caller, Run } from '../job.js';

export function startApp(lockModule: DynamicModule, providers: Provider[] = []): Promise<INestApplicationContext> {
  @Module({ imports: [lockModule], providers })
  class AppModule {}
  // Failures are counted and reported. Logging each one would flood the output.
  return NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
}

/** Starts an app with one service whose method has the decorator, and returns a function that calls it. */
export async function createDecoratedCall(
  lockModule: DynamicModule,
  decorator: unknown,
  body: Body,
): Promise<{ app: INestApplicationContext; run: Run }> {
  const Decorated = decorator as MethodDecorator; // Every library has a type of its own for it.

  @Injectable()
  class JobService {
    // The decorators find `id` by its name.
    @Decorated
    async run(id: string, caller: Caller): Promise<void> {
      void id;
      return body(caller);
    }
  }
  const app = await startApp(lockModule, [JobService]);
  const service = app.get(JobService);
  return { app, run: (id, caller) => service.run(id, caller) };
}
