import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { createTempDirectory } from '../../tools/servers/cleanup.js';

/** What Nest and the drivers load only on demand. */
const OPTIONAL_PACKAGES = [
  '@nestjs/microservices',
  '@nestjs/websockets',
  '@nestjs/platform-express',
  'class-*',
  'pg-native',
];

/** Bundles `program` and the library into one file, which starts quickly, and returns its path. */
export async function bundleProgram(program: URL): Promise<string> {
  const outfile = join(createTempDirectory('bundle'), 'main.mjs');
  await build({
    entryPoints: [fileURLToPath(program)],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    target: 'node26',
    minifyWhitespace: true,
    external: OPTIONAL_PACKAGES,
    banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url);" },
  });
  return outfile;
}
