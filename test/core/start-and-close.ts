// A process that starts an app and closes it.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { LockModule, MemoryLockStore } from 'nestjs-locked';

const app = await NestFactory.createApplicationContext(LockModule.forRoot({ store: new MemoryLockStore() }));
await app.close();
