import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { build } from 'esbuild';
import { createTempDirectory } from '../../tools/servers/cleanup.js';

const REPOSITORY_ROOT = join(import.meta.dirname, '..', '..');
let compiled: Promise<string> | undefined;

/** The path of the shop as JavaScript. Twenty processes start in half the time if none has to load TypeScript. */
export function getCompiledShopPath(): Promise<string> {
  return (compiled ??= compileShop());
}

async function compileShop(): Promise<string> {
  const outdir = createTempDirectory('shop');
  await symlink(join(REPOSITORY_ROOT, 'node_modules'), join(outdir, 'node_modules'));
  await build({
    entryPoints: [join(REPOSITORY_ROOT, 'sample', 'main.ts')],
    outdir,
    outExtension: { '.js': '.mjs' },
    platform: 'node',
    format: 'esm',
    bundle: true,
    splitting: true,
    packages: 'external',
  });
  return join(outdir, 'main.mjs');
}
