// Compiles the working tree or a past release into a package directory that another process can import.
import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { cp, mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';

const runCommand = promisify(execFile);
const ROOT_DIRECTORY = join(import.meta.dirname, '..');
/** Inside the checkout, so that a build resolves its dependencies from the checkout's `node_modules`. */
const PACKAGES_DIRECTORY = join(ROOT_DIRECTORY, 'build', 'packages');
const COMPILER_PATH = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const LUA_GENERATOR_PATH = join(ROOT_DIRECTORY, 'scripts', 'generate-lua.js');
const SOURCE_PATHS = ['lib', 'package.json', 'tsconfig.json', 'tsconfig.build.json'];
const RELEASE_COMMITS = {
  '0.1.0': 'b31515cd255595bd47cee700e473ccef4142597c',
  '0.2.0': '8ff7ee471f13e75ed0a324ad37b7b118cfc8dbb6',
};

export type ReleaseVersion = keyof typeof RELEASE_COMMITS;

interface PackageManifest {
  exports: Record<string, string | { import: string } | undefined>;
}

/** Builds release `version` from the git history, unless it is cached, and returns its package directory. */
export async function buildRelease(version: ReleaseVersion): Promise<string> {
  const commit = RELEASE_COMMITS[version];
  const cacheDirectory = join(PACKAGES_DIRECTORY, commit);
  if (existsSync(cacheDirectory)) return cacheDirectory;

  await runCommand('git', ['cat-file', '-e', commit], { cwd: ROOT_DIRECTORY }).catch((cause: unknown) => {
    const hint = 'In a shallow clone, run: git fetch --unshallow';
    throw new Error(`Release ${version} is built from commit ${commit}, which git cannot find. ${hint}`, { cause });
  });
  const packageDirectory = await buildPackage(async (directory) => {
    const archivePath = join(directory, 'sources.tar');
    await runCommand('git', ['archive', '--output', archivePath, commit, ...SOURCE_PATHS], { cwd: ROOT_DIRECTORY });
    await runCommand('tar', ['-xf', archivePath], { cwd: directory });
  });
  try {
    await rename(packageDirectory, cacheDirectory);
  } catch (error) {
    await rm(packageDirectory, { recursive: true });
    // If cacheDirectory exists, a concurrent build of the same release finished first.
    if (!existsSync(cacheDirectory)) throw error;
  }
  return cacheDirectory;
}

/** Builds the working tree and returns a new package directory, which the caller must remove. */
export async function buildWorkingTree(): Promise<string> {
  await runCommand(process.execPath, [LUA_GENERATOR_PATH]);
  return buildPackage((directory) =>
    Promise.all(SOURCE_PATHS.map((path) => cp(join(ROOT_DIRECTORY, path), join(directory, path), { recursive: true }))),
  );
}

/**
 * Returns the path of the ES module that the package's `exports` map `subpath` to, such as `.` or `./postgres`.
 * It reads the manifest because tsx and Jest would redirect the specifier `nestjs-locked` to the checkout's `lib/`.
 */
export function resolveEntryPoint(packageDirectory: string, subpath: string): string {
  const manifestPath = join(packageDirectory, 'package.json');
  const target = (JSON.parse(readFileSync(manifestPath, 'utf8')) as PackageManifest).exports[subpath];
  if (!target) throw new Error(`The "exports" of ${manifestPath} have no subpath "${subpath}".`);
  return join(packageDirectory, typeof target === 'string' ? target : target.import);
}

/** Emits ES modules only, without type checking: a past release need not match the installed type declarations. */
async function buildPackage(copySources: (directory: string) => Promise<unknown>): Promise<string> {
  await mkdir(PACKAGES_DIRECTORY, { recursive: true });
  const packageDirectory = await mkdtemp(join(PACKAGES_DIRECTORY, 'build-'));
  try {
    await copySources(packageDirectory);
    const outputDirectory = dirname(resolveEntryPoint(packageDirectory, '.'));
    const options = ['-p', 'tsconfig.build.json', '--outDir', outputDirectory, '--noCheck', '--declaration', 'false'];
    await runCommand(process.execPath, [COMPILER_PATH, ...options], { cwd: packageDirectory });
    return packageDirectory;
  } catch (error) {
    await rm(packageDirectory, { recursive: true });
    throw error;
  }
}
