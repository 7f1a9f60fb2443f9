// Compiles each lib/stores/redis/lua/*.lua into a string constant of one git-ignored TypeScript module. The library
// reads no file at run time, so apps can bundle it.
//
// Comment lines and indentation are removed. A Lua file may contain these directives:
//   --- @include "path"  Inserts path.lua, relative to this file, unless the script already contains it.
//   --- @constant NAME   Declares a local with the value that constants.ts exports as NAME.
import {
  existsSync,
  globSync,
  mkdirSync,
  mkdtempDisposableSync,
  readFileSync,
  renameSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';

const BUILD_DIRECTORY = join(import.meta.dirname, '..', 'build');
const LUA_DIRECTORY = join(import.meta.dirname, '..', 'lib', 'stores', 'redis', 'lua');
const OUTPUT_PATH = join(LUA_DIRECTORY, 'sources.generated.ts');

/** Yields the code of the Lua file at `path` and of its includes, as the lines of a template literal. */
function* compileFile(path, includedPaths = new Set()) {
  if (includedPaths.has(path)) return;
  includedPaths.add(path);
  for (const [index, text] of readFileSync(path, 'utf8').split('\n').entries()) {
    const line = text.trim();
    const include = /^--- @include "(.+)"$/.exec(line)?.[1];
    const constant = /^--- @constant (\w+)$/.exec(line)?.[1];
    if (include) {
      yield* compileFile(join(dirname(path), `${include}.lua`), includedPaths);
    } else if (constant) {
      yield `local ${constant} = \${constants.${constant}}`;
    } else if (/^--+\s*@|--\[=*\[/.test(line)) {
      throw new Error(`${path}:${index + 1}: Invalid directive or unsupported block comment: ${line}`);
    } else if (line !== '' && !line.startsWith('--')) {
      yield line.replace(/[\\`$]/g, '\\$&');
    }
  }
}

function compileScript(fileName) {
  const exportName = basename(fileName, '.lua').replaceAll('-', '_').toUpperCase();
  const lines = compileFile(join(LUA_DIRECTORY, fileName)).toArray();
  return `export const ${exportName}: string = \`${lines.join('\n')}\`;\n`;
}

/** Writes the module atomically, unless it is up to date. This is also Jest's `globalSetup`. */
export default function generateLuaModule() {
  const content = [
    '// Generated from the .lua files by scripts/generate-lua.js. Do not edit.',
    "import * as constants from './constants.js';\n",
    ...globSync('*.lua', { cwd: LUA_DIRECTORY }).sort().map(compileScript),
  ].join('\n');
  if (existsSync(OUTPUT_PATH) && readFileSync(OUTPUT_PATH, 'utf8') === content) return;

  // The temporary file is outside lib/, which a concurrent build may be copying.
  mkdirSync(BUILD_DIRECTORY, { recursive: true });
  using staging = mkdtempDisposableSync(join(BUILD_DIRECTORY, 'lua-'));
  const temporaryPath = join(staging.path, basename(OUTPUT_PATH));
  writeFileSync(temporaryPath, content);
  renameSync(temporaryPath, OUTPUT_PATH);
}

if (import.meta.main) generateLuaModule();
