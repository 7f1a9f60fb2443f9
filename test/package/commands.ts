import { doesNotMatch } from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { killOnExit } from '../../tools/servers/cleanup.js';

export const CHECKOUT_DIRECTORY = join(import.meta.dirname, '..', '..');
const COMMAND_TIMEOUT_MS = 480_000;

/** Returns the path of the executable `name` that npm installed in `directory`. */
export function getBinaryPath(directory: string, name: string): string {
  return join(directory, 'node_modules', '.bin', name);
}

/** Prints the command's output and exits this process if the command fails. */
async function captureOutput(cwd: string, command: string, args: string[]) {
  const execution = promisify(execFile)(command, args, { cwd, timeout: COMMAND_TIMEOUT_MS });
  killOnExit(execution.child, 'SIGTERM');
  try {
    return await execution;
  } catch (error) {
    const { message, stdout } = error as Error & { stdout: string };
    console.error(`In ${cwd}: ${message}\n${stdout}`);
    process.exit(1);
  }
}

/** Returns the command's trimmed stdout. */
export async function runCommand(cwd: string, command: string, ...args: string[]): Promise<string> {
  return (await captureOutput(cwd, command, args)).stdout.trim();
}

/** Runs `npm install`, and asserts that npm reports no peer conflict and no install script of this package. */
export async function installPackages(appDirectory: string, ...args: string[]): Promise<void> {
  // Overrides any npm configuration that would suppress a conflict or a warning.
  const flags = ['--loglevel=warn', '--no-legacy-peer-deps', '--no-force', '--no-audit'];
  const { stderr } = await captureOutput(appDirectory, 'npm', ['install', ...flags, ...args]);
  doesNotMatch(stderr, /ERESOLVE/);
  doesNotMatch(stderr, /install-scripts.*nestjs-locked/);
}

export function reportSuccess(description: string): void {
  console.log(`ok ${String(Math.round(process.uptime())).padStart(3)} s  ${description}`);
}
