#!/usr/bin/env node
import { runCli } from './run.js';

// A reader such as `head` may leave early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

void runCli(process.argv.slice(2), process.env).then((exitCode) => (process.exitCode = exitCode));
