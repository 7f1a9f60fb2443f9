import { execFile } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { chmod, mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { basename, delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const execFileAsync = promisify(execFile);
const SERVERS_DIRECTORY = fileURLToPath(new URL('../../.servers', import.meta.url));
const UNPACK_DEBS = fileURLToPath(new URL('../../scripts/unpack-debs.sh', import.meta.url));
const SEARCH_DIRECTORIES = [
  'bin',
  'usr/bin',
  'usr/sbin',
  'usr/lib/postgresql/*/bin',
  'usr/lib/jvm/*/bin',
  'usr/share/java',
];
/** Homebrew leaves some formulae off the PATH. */
const BREW_DIRECTORIES = ['opt/homebrew/opt/*/bin', 'usr/local/opt/*/bin'];

/** The packages that hold a file. */
export interface Packages {
  debian?: string;
  conda?: string;
  /** Used only in the installation instructions: nothing is installed outside `.servers/`. */
  brew?: string;
}

export interface Program {
  path: string;
  /** The installation directory. Undefined for a system-wide program. */
  root?: string;
}

/** Finds a file on the machine, or else installs its package under `.servers/`. */
export async function findProgram(file: string, packages: Packages): Promise<Program> {
  const path = findOnPath(file) ?? findUnder('/', file);
  return path ? { path } : installProgram(file, packages);
}

/** Installs a package under `.servers/`, once, whatever the machine has. */
export async function installProgram(file: string, packages: Packages): Promise<Program> {
  const { debian, conda } = packages;
  const root = join(SERVERS_DIRECTORY, (debian ?? conda ?? file).replace(/[^\w.]+/g, '-'));
  const installers: ((dir: string) => Promise<unknown>)[] = [];
  if (debian && findOnPath('apt-get')) installers.push((dir) => execFileAsync('sh', [UNPACK_DEBS, dir, debian]));
  if (conda && findOnPath('micromamba')) installers.push((dir) => createCondaEnvironment(dir, conda));

  let cause: unknown;
  for (const installer of installers) {
    if (existsSync(root)) break;
    process.stderr.write(`Installing ${file} into .servers/ (first run only)\n`);
    await installAtomically(root, installer).catch((error: unknown) => (cause = error));
  }
  const path = findUnder(root, file);
  if (path) return { path, root };
  throw new Error(
    `${file} was not found and could not be installed into .servers/. ${getInstallInstructions(packages)}`,
    { cause },
  );
}

/** The command by which a developer on this platform gets a program. */
export function getInstallInstructions(
  { debian, conda, brew }: Packages,
  platform: NodeJS.Platform = process.platform,
): string {
  if (platform === 'darwin' && brew) return `Run: brew install ${brew}`;
  if (platform === 'linux' && debian) return `Run: sudo apt-get install ${debian}`;
  if (conda) return `Install micromamba${platform === 'darwin' ? ' (brew install micromamba)' : ''}, and try again.`;
  return `The tests take it from Debian's package ${debian}: run them on Debian or Ubuntu, or in a container of either.`;
}

/** The environment in which a program finds the libraries that were unpacked with it. */
export function getEnvironment({ root }: Program): NodeJS.ProcessEnv {
  if (!root) return process.env;
  const libraries = expandPattern(root, 'usr/lib/*').filter((dir) => dir.includes('-linux-', root.length));
  return { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) };
}

/** Of several processes that install at once, the first to link its finished directory wins. */
async function installAtomically(root: string, installer: (dir: string) => Promise<unknown>): Promise<void> {
  await mkdir(SERVERS_DIRECTORY, { recursive: true });
  const stagingDirectory = await mkdtemp(`${root}.`);
  try {
    await chmod(stagingDirectory, 0o755); // Servers that drop root still read their data files from here.
    await installer(join(stagingDirectory, 'root'));
    await symlink(join(basename(stagingDirectory), 'root'), root);
  } catch (error) {
    await rm(stagingDirectory, { recursive: true, force: true });
    throw error;
  }
}

function createCondaEnvironment(dir: string, spec: string): Promise<unknown> {
  const env = { ...process.env, MAMBA_ROOT_PREFIX: join(SERVERS_DIRECTORY, 'conda-cache') };
  return execFileAsync('micromamba', ['create', '-qy', '-p', dir, '--override-channels', '-c', 'conda-forge', spec], {
    env,
  });
}

function findOnPath(file: string): string | undefined {
  return findInDirectories(file, process.env.PATH?.split(delimiter) ?? []);
}

function findUnder(root: string, file: string): string | undefined {
  const dirs = [...SEARCH_DIRECTORIES, ...BREW_DIRECTORIES].flatMap((pattern) => expandPattern(root, pattern));
  return findInDirectories(file, dirs);
}

function findInDirectories(file: string, dirs: string[]): string | undefined {
  return dirs.map((dir) => join(dir, file)).find((path) => existsSync(path));
}

/** The paths under `root` that match a pattern with at most one `*`. */
function expandPattern(root: string, pattern: string): string[] {
  const [before, after] = pattern.split('*');
  const parent = join(root, before);
  if (after === undefined) return [parent];
  return existsSync(parent) ? readdirSync(parent).map((entry) => join(parent, entry, after)) : [];
}
