// Compiles lib/ to dist/. The output is staged in a temporary directory, so dist/ is never partially written.
//
// package.json runs this script from two lifecycle hooks: `prepack` for `npm pack`, and `postprepare` for `npm ci` in a
// clone and for an install from a git URL. `prepare` would cover all three, but npm then prints an install-scripts
// warning in every dependent project, even for a tarball, whose `prepare` it never runs.
import { spawnSync } from 'node:child_process';
import { chmodSync, mkdirSync, mkdtempDisposableSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import generateLuaModule from './generate-lua.js';

generateLuaModule();
process.chdir(join(import.meta.dirname, '..'));
mkdirSync('build', { recursive: true });
using staging = mkdtempDisposableSync(join('build', 'dist-'));
const outputDirectory = join(staging.path, 'dist');

const compiler = fileURLToPath(import.meta.resolve('typescript/bin/tsc'));
const compilerArguments = [compiler, '-p', 'tsconfig.build.json', '--outDir', outputDirectory];
process.exitCode = spawnSync(process.execPath, compilerArguments, { stdio: 'inherit' }).status ?? 1;

if (process.exitCode === 0) {
  chmodSync(join(outputDirectory, 'cli', 'main.js'), 0o755);
  rmSync('dist', { recursive: true, force: true });
  renameSync(outputDirectory, 'dist');
}
