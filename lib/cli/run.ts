import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { LockUsageError } from '../errors.js';
import { LockModule } from '../lock.module.js';
import { LockService } from '../lock.service.js';
import { HELP, type Invocation, parseInvocation } from './arguments.js';
import { COMMANDS, type Report } from './commands.js';
import { escapeInvisible, formatJson, redactPasswords } from './output.js';
import { createStore } from './stores.js';

const EXIT_CODES = { done: 0, notHeld: 1, wrongUsage: 2, storeFailed: 3 };

/** Longer than an app's, since the first request has to connect, perhaps from afar. */
const STORE_TIMEOUT_MS = 5_000;

/** Runs the command for operators, and returns its exit code. */
export async function runCli(args: string[], env: NodeJS.ProcessEnv): Promise<number> {
  let url = '';
  try {
    const invocation = parseInvocation(args, env);
    if (invocation === 'help') {
      process.stdout.write(`${HELP}\n`);
      return EXIT_CODES.done;
    }
    url = invocation.url;
    const { json, text, succeeded } = await execute(invocation);
    process.stdout.write(`${invocation.json ? formatJson(json) : text}\n`);
    return succeeded ? EXIT_CODES.done : EXIT_CODES.notHeld;
  } catch (error) {
    const { details, message } = error as Error & { details?: string };
    process.stderr.write(`nestjs-locked: ${escapeInvisible(redactPasswords(details ?? message, url))}\n`);
    return error instanceof LockUsageError ? EXIT_CODES.wrongUsage : EXIT_CODES.storeFailed;
  }
}

async function execute({ command, operands, url, storeOptions, prefix }: Invocation): Promise<Report> {
  const store = await createStore(url, storeOptions);
  const module = LockModule.forRoot({ store, prefix, storeTimeout: STORE_TIMEOUT_MS, shutdownGrace: 0 });
  const app = await NestFactory.createApplicationContext(module, { logger: false, abortOnError: false });
  try {
    return await COMMANDS[command](app.get(LockService), ...operands);
  } finally {
    await app.close();
  }
}
