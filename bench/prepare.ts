import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { buildRelease } from '../tools/builds.js';
import { RELEASED_PACKAGE } from './implementations/index.js';

const BENCH_DIRECTORY = import.meta.dirname;
const MODULES_DIRECTORY = join(BENCH_DIRECTORY, 'node_modules');
export const ROOT_DIRECTORY = join(BENCH_DIRECTORY, '..');
export const OUTPUT_DIRECTORY = join(ROOT_DIRECTORY, 'build', 'bench');

/** Installs the peers, builds the library, and checks and compiles what the measured processes run. */
export function buildBenchmark(): void {
  installPeers();
  runProgram(ROOT_DIRECTORY, 'npm', 'run', '--silent', 'build');
  installPackage(ROOT_DIRECTORY, 'nestjs-locked');
  runProgram(BENCH_DIRECTORY, process.execPath, createRequire(import.meta.url).resolve('typescript/bin/tsc'));
}

export async function installPreviousRelease(): Promise<void> {
  installPackage(await buildRelease('0.2.0'), RELEASED_PACKAGE);
}

/** The version that the measured processes load. */
export function getPackageVersion(name: string): string {
  const file = [BENCH_DIRECTORY, ROOT_DIRECTORY]
    .map((dir) => join(dir, 'node_modules', name, 'package.json'))
    .find(existsSync)!;
  return (JSON.parse(readFileSync(file, 'utf8')) as { version: string }).version;
}

function installPeers(): void {
  const expectedLockfile = readFileSync(join(BENCH_DIRECTORY, 'package-lock.json'), 'utf8');
  const stampFile = join(MODULES_DIRECTORY, '.installed');
  if (existsSync(stampFile) && readFileSync(stampFile, 'utf8') === expectedLockfile) return;
  runProgram(BENCH_DIRECTORY, 'npm', 'ci', '--no-audit', '--no-fund', '--loglevel=error');
  writeFileSync(stampFile, expectedLockfile);
}

/** Puts a built package beside the peers, where it finds the same Nest and drivers as they do. */
function installPackage(packageDirectory: string, name: string): void {
  const target = join(MODULES_DIRECTORY, name);
  rmSync(target, { recursive: true, force: true });
  for (const file of ['package.json', 'dist'])
    cpSync(join(packageDirectory, file), join(target, file), { recursive: true });
}

function runProgram(cwd: string, program: string, ...args: string[]): void {
  execFileSync(program, args, { cwd, stdio: 'inherit' });
}
