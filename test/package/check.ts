// Installs the package outside the checkout, from a tarball and from a git URL, and acquires locks on a real Redis.
import { deepEqual } from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { cp, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import manifest from '../../package.json' with { type: 'json' };
import { createTempDirectory } from '../../tools/servers/cleanup.js';
import { startRedis } from '../../tools/servers/redis.js';
import { CHECKOUT_DIRECTORY, getBinaryPath, reportSuccess, runCommand } from './commands.js';
import { checkCommonJsApp, checkGeneratedApp, checkLatestApp, installWithLatestPeers } from './consumers.js';

const EXPECTED_FILE_PATTERN = /^package\/(dist\/.+\.(js|d\.ts)|package\.json|LICENSE|README\.md|CHANGELOG\.md)$/;

/** Commits the working tree to a temporary git repository, so that uncommitted changes are checked too. */
async function createSnapshot(): Promise<string> {
  const repository = createTempDirectory('repository');
  const listArguments = ['ls-files', '-z', '--cached', '--others', '--exclude-standard'];
  for (const file of (await runCommand(CHECKOUT_DIRECTORY, 'git', ...listArguments)).split('\0')) {
    const source = join(CHECKOUT_DIRECTORY, file);
    if (file && existsSync(source)) await cp(source, join(repository, file));
  }
  const settings = ['user.name=check', 'user.email=check@localhost', 'commit.gpgsign=false'].flatMap((s) => ['-c', s]);
  await runCommand(repository, 'git', 'init');
  await runCommand(repository, 'git', 'add', '.');
  await runCommand(repository, 'git', ...settings, 'commit', '-m', 'Snapshot');
  return repository;
}

async function createTarball(repository: string): Promise<string> {
  await symlink(join(CHECKOUT_DIRECTORY, 'node_modules'), join(repository, 'node_modules'));
  await runCommand(repository, 'npm', 'pack');
  return join(repository, `${manifest.name}-${manifest.version}.tgz`);
}

async function checkTarballContents(tarball: string, repository: string): Promise<void> {
  const files = (await runCommand(repository, 'tar', '-tf', tarball)).split('\n');
  const unexpectedFiles = files.filter((file) => !EXPECTED_FILE_PATTERN.test(file));
  deepEqual(unexpectedFiles, []);

  await runCommand(CHECKOUT_DIRECTORY, getBinaryPath(CHECKOUT_DIRECTORY, 'publint'), 'run', tarball, '--strict');
  await runCommand(CHECKOUT_DIRECTORY, getBinaryPath(CHECKOUT_DIRECTORY, 'attw'), tarball, '--profile', 'esm-only');
  reportSuccess('tarball: contains only the expected files, and passes publint and attw');
}

/** Returns the directory of the app that installed the tarball with the latest peers. */
async function checkTarball(repository: string, redisUrl: string): Promise<string> {
  const tarball = await createTarball(repository);
  const [appDirectory] = await Promise.all([
    checkLatestApp(tarball, redisUrl),
    checkGeneratedApp(tarball, redisUrl),
    checkCommonJsApp(tarball, redisUrl),
    checkTarballContents(tarball, repository),
  ]);
  return appDirectory;
}

/** Runs only once, because npm installs every devDependency to build a git dependency. Returns the app's directory. */
async function checkGitInstall(repository: string): Promise<string> {
  const appDirectory = await installWithLatestPeers(`git+${pathToFileURL(repository)}`);
  reportSuccess('git URL: installs with the latest peers, with no conflict or install-scripts warning');
  return appDirectory;
}

const redis = await startRedis();
const repository = await createSnapshot();
const appDirectories = await Promise.all([checkTarball(repository, redis.url), checkGitInstall(repository)]);
const packageDirectories = appDirectories.map((directory) => join(directory, 'node_modules', manifest.name));
await runCommand(CHECKOUT_DIRECTORY, 'diff', '-r', '--exclude=node_modules', ...packageDirectories);
reportSuccess('the git URL and the tarball install identical files');
await redis.stop();
