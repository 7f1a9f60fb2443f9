import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The paths, from the project's root, of a folder's files with this ending. */
export function filesIn(folder: string, ending: string, recursive = true) {
  return readdirSync(join(ROOT, folder), { recursive, encoding: 'utf8' })
    .filter((name) => name.endsWith(ending) && !name.includes('node_modules'))
    .map((name) => join(folder, name));
}

export const PAGES = [...filesIn('.', '.md', false), ...filesIn('docs', '.md')];
