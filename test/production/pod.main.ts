import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type LockHandle, LockModule, LockService } from 'nestjs-locked';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { createRedisStore } from '../support/redis-address.js';
import type { PodCommand, PodReport } from './pod.js';

const report = (type: PodReport['type'], value?: unknown) => void process.send!({ type, value });
const log = (message: string) => report('log', message);

@Module({
  imports: [LockModule.forRoot({ store: createRedisStore(JSON.parse(process.argv[2])), transactions: false })],
})
class PodModule {}

const app = await NestFactory.createApplicationContext(PodModule, { logger: { log, warn: log, error: log } });
const locks = app.get(LockService);
let finish: () => void;
const finished = new Promise<void>((resolve) => (finish = resolve));

async function body(lock: LockHandle, blockMs: number) {
  lock.signal.addEventListener('abort', () => report('aborted'));
  report('entered', lock.fencingToken);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs);
  report('unblocked');
  await finished;
  lock.assertHeld();
  return 'done';
}

process.on('message', async (command: PodCommand) => {
  if (command.type === 'finish') return finish();
  if (command.type === 'warm-up') return report('warmed-up', await locks.withLock(command.key, () => {}));
  const outcome = locks.withLock(command.key, (lock) => body(lock, command.blockMs ?? 0)).catch(({ name }) => name);
  setImmediate(report, 'requested');
  report('outcome', await outcome);
});
await waitUntil(() => locks.ping().then(() => true));
report('ready');
