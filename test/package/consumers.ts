// The apps that install the package. Each is created in a temporary directory outside the checkout.
import { deepEqual, equal, match, rejects, throws } from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cp, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import manifest from '../../package.json' with { type: 'json' };
import { killOnExit, createTempDirectory } from '../../tools/servers/cleanup.js';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { CHECKOUT_DIRECTORY, getBinaryPath, installPackages, reportSuccess, runCommand } from './commands.js';
import { checkDeploy } from './deploy.js';

const APP_START_TIMEOUT_MS = 60_000;
const LATEST_PEERS = Object.keys(manifest.peerDependencies).map((peer) => `${peer}@latest`);
const OPTIONAL_PEERS = Object.keys(manifest.peerDependenciesMeta);
/** The Nest packages that app/deploy.ts imports, except peers and the separately versioned `@nestjs/schedule`. */
const DEPLOY_PACKAGES = ['@nestjs/microservices', '@nestjs/platform-express', '@nestjs/platform-fastify'];
/** `skipLibCheck` is off, so the app's own compiler checks every declaration file. */
const COMPILER_OPTIONS = {
  module: 'nodenext',
  target: 'ES2023',
  strict: true,
  types: ['node'],
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
};

async function createApp(packageJson: object): Promise<string> {
  const appDirectory = createTempDirectory('app');
  await writeFile(join(appDirectory, 'package.json'), JSON.stringify({ private: true, ...packageJson }));
  return appDirectory;
}

function copyFixture(fileName: string, destination: string): Promise<void> {
  return cp(join(import.meta.dirname, 'app', fileName), destination);
}

function writeTsconfig(appDirectory: string, files: string[], overrides: object): Promise<void> {
  const compilerOptions = { ...COMPILER_OPTIONS, ...overrides };
  return writeFile(join(appDirectory, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
}

async function compileFixtures(appDirectory: string, fileNames: string[], overrides = {}): Promise<void> {
  for (const fileName of fileNames) await copyFixture(fileName, join(appDirectory, fileName));
  await writeTsconfig(appDirectory, fileNames, overrides);
  await runCommand(appDirectory, getBinaryPath(appDirectory, 'tsc'));
}

async function checkLocking(appDirectory: string, redisUrl: string): Promise<void> {
  equal(await runCommand(appDirectory, process.execPath, 'main.js', redisUrl), 'locked');
}

async function checkEntryPoints(appDirectory: string): Promise<void> {
  equal(await runCommand(appDirectory, process.execPath, 'optional.js'), 'loaded');
}

async function checkDeployOnBothPlatforms(appDirectory: string): Promise<void> {
  // The declarations of Nest's transports import every broker's driver.
  await compileFixtures(appDirectory, ['deploy.ts'], { skipLibCheck: true });
  await Promise.all([checkDeploy(appDirectory, 'express'), checkDeploy(appDirectory, 'fastify')]);
}

async function checkCliWithoutOptionalPeers(appDirectory: string, redisUrl: string): Promise<void> {
  const { resolve } = createRequire(join(appDirectory, 'package.json'));
  for (const peer of OPTIONAL_PEERS) throws(() => resolve(peer), { code: 'MODULE_NOT_FOUND' }, `${peer} is installed`);
  const cli = getBinaryPath(appDirectory, manifest.name);
  match(await runCommand(appDirectory, cli, '--help'), /inspect/);
  equal(await runCommand(appDirectory, cli, 'list', redisUrl, 'no-such-key', '--json'), '[]');
  const withoutDriver = promisify(execFile)(cli, ['list', `mysql://${new URL(redisUrl).host}/shop`]);
  await rejects(withoutDriver, { code: 2, stderr: /mysql2/ });
}

/** Installs `source` with the latest release of every peer, optional peers included. Returns the app's directory. */
export async function installWithLatestPeers(source: string, ...otherPackages: string[]): Promise<string> {
  const appDirectory = await createApp({ type: 'module' });
  // Only the peers need fresh registry metadata. For a git URL, npm would also revalidate every devDependency.
  await installPackages(appDirectory, '--package-lock-only', '--save-exact', ...LATEST_PEERS);
  await installPackages(appDirectory, '--prefer-offline', source, ...otherPackages);
  return appDirectory;
}

/** An ESM app on Nest 12, compiled by TypeScript 7. Returns the app's directory. */
export async function checkLatestApp(tarball: string, redisUrl: string): Promise<string> {
  const otherPackages = [...DEPLOY_PACKAGES, '@nestjs/schedule', 'typescript@7', '@types/node@26', '@types/pg'];
  const appDirectory = await installWithLatestPeers(tarball, ...otherPackages);
  reportSuccess('tarball: installs with the latest peers, with no conflict or install-scripts warning');

  await compileFixtures(appDirectory, ['main.ts', 'optional.ts']);
  await checkLocking(appDirectory, redisUrl);
  await checkEntryPoints(appDirectory);
  reportSuccess('ESM, Nest 12, TypeScript 7: acquires locks and loads every entry point');

  await checkDeployOnBothPlatforms(appDirectory);
  reportSuccess('ESM, Nest 12: a deploy completes accepted work, on Express and Fastify');
  return appDirectory;
}

/** The app that `nest new` generates, with its own build and test scripts. */
export async function checkGeneratedApp(tarball: string, redisUrl: string): Promise<void> {
  const parentDirectory = createTempDirectory('nest-new');
  const appDirectory = join(parentDirectory, 'app');
  // Without --no-observe the app includes a telemetry client for an external service.
  const flags = ['--no-interactive', '--skip-install', '--skip-git', '--skip-skills', '--no-observe'];
  await runCommand(parentDirectory, getBinaryPath(CHECKOUT_DIRECTORY, 'nest'), 'new', 'app', ...flags);
  await installPackages(appDirectory, '--prefer-offline', tarball, 'ioredis');
  await copyFixture('app.module.ts', join(appDirectory, 'src', 'app.module.ts'));
  await copyFixture('unit-test.ts', join(appDirectory, 'src', 'order.spec.ts'));

  match(await runCommand(appDirectory, 'npm', 'test', '--loglevel=notice', '--', 'order.spec.ts'), /vitest run/);
  await runCommand(appDirectory, 'npm', 'run', 'build');

  const port = await findFreePort();
  const env = { ...process.env, PORT: String(port), REDIS_URL: redisUrl };
  const server = spawn(process.execPath, ['dist/main.js'], { cwd: appDirectory, env, stdio: ['ignore', 'ignore', 2] });
  const exited = once(killOnExit(server), 'exit');
  const response = await waitUntil(() => fetch(`http://${HOST}:${port}/orders/1`), APP_START_TIMEOUT_MS);
  deepEqual(await response.json(), { isLocked: true });
  server.kill();
  await exited;

  await checkCliWithoutOptionalPeers(appDirectory, redisUrl);
  reportSuccess('nest new: a Vitest test and the built app acquire locks, and the CLI runs, with no optional peer');
}

/** A CommonJS app on Nest 11 with the oldest supported ioredis. It loads the package through `require`. */
export async function checkCommonJsApp(tarball: string, redisUrl: string): Promise<void> {
  const appDirectory = await createApp({
    type: 'commonjs',
    // Jest can `require` an ES module only with this flag.
    scripts: { test: 'node --experimental-vm-modules node_modules/jest/bin/jest.js' },
    jest: { testRegex: '.*\\.spec\\.ts$', transform: { '^.+\\.(t|j)s$': 'ts-jest' }, testEnvironment: 'node' },
  });
  const nestPackages = ['@nestjs/common', '@nestjs/core', '@nestjs/testing', ...DEPLOY_PACKAGES];
  await installPackages(
    appDirectory,
    '--prefer-offline',
    tarball,
    ...nestPackages.map((name) => `${name}@11`),
    ...['@nestjs/schedule@6', 'ioredis@5.3.0', 'reflect-metadata@0.1', 'rxjs@7'],
    ...['typescript@5', '@types/node@26', 'jest@30', 'ts-jest@29', '@types/jest@30'],
  );

  await compileFixtures(appDirectory, ['main.ts']);
  await checkLocking(appDirectory, redisUrl);
  await checkCliWithoutOptionalPeers(appDirectory, redisUrl);
  reportSuccess('CommonJS, Nest 11, ioredis 5.3.0: acquires locks, and the CLI runs, with no optional peer');

  await copyFixture('unit-test.ts', join(appDirectory, 'order.spec.ts'));
  await writeTsconfig(appDirectory, ['order.spec.ts'], { isolatedModules: true, types: ['node', 'jest'] });
  await runCommand(appDirectory, 'npm', 'test');
  reportSuccess('CommonJS, Nest 11: a Jest test acquires locks');

  await checkDeployOnBothPlatforms(appDirectory);
  reportSuccess('CommonJS, Nest 11: a deploy completes accepted work, on Express and Fastify');

  // node10 resolution ignores `exports`, so it finds the secondary entry points' types through `typesVersions`.
  await installPackages(appDirectory, '--prefer-offline', ...OPTIONAL_PEERS, '@types/pg');
  await compileFixtures(appDirectory, ['main.ts', 'optional.ts'], { module: 'commonjs', moduleResolution: 'node10' });
  await checkLocking(appDirectory, redisUrl);
  await checkEntryPoints(appDirectory);
  reportSuccess('CommonJS, Nest 11, node10 resolution: acquires locks and loads every entry point');
}
