import { execFile } from 'node:child_process';
import { chown, realpath, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { getEnvironment, findProgram, type Program } from './programs.js';
import { ServerProcess } from './server-process.js';

const execFileAsync = promisify(execFile);
const NOBODY_ID = 65_534;
/** PostgreSQL and PgBouncer refuse to run as root. */
const user = process.getuid?.() === 0 ? { uid: NOBODY_ID, gid: NOBODY_ID } : undefined;

type Settings = Record<string, string | number>;

/** PostgreSQL, or a PgBouncer in front of it. The superuser `postgres` needs no password. */
export class PostgresServer extends ServerProcess {
  readonly host = HOST;
  readonly url = buildUrl(this.port);

  /** Runs a statement on a connection of its own, and returns the rows. */
  query<Row extends pg.QueryResultRow>(sql: string, values?: unknown[]): Promise<Row[]> {
    return query(this.port, sql, values);
  }

  /** Stops every backend with no checkpoint and no flush: `restart` has to recover from the log. */
  crash(): Promise<void> {
    return this.kill();
  }
}

export const findPostgres = (): Promise<Program> =>
  findProgram('initdb', { debian: 'postgresql', conda: 'postgresql', brew: 'postgresql@17' });
export const findPgBouncer = (): Promise<Program> =>
  findProgram('pgbouncer', { debian: 'pgbouncer', brew: 'pgbouncer' });

/** Starts a new database cluster. `fsync` is off unless `settings` turn it on: that matters only if the machine dies. */
export async function startPostgres({ settings = {} }: { settings?: Settings } = {}): Promise<PostgresServer> {
  const initdb = await copyForUnprivilegedUser(await findPostgres());
  const [dir, port] = await Promise.all([createOwnedDirectory('postgres'), findFreePort()]);
  const initdbArguments = ['-D', dir, '-U', 'postgres', '--auth=trust', '--encoding=UTF8', '--no-locale', '--no-sync'];
  await execFileAsync(initdb.path, initdbArguments, { ...user, cwd: dir, env: getEnvironment(initdb) });

  const all = { port, listen_addresses: HOST, unix_socket_directories: '', fsync: 'off', ...settings };
  const args = ['-D', dir, ...Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`])];
  const program = { ...initdb, path: join(dirname(await realpath(initdb.path)), 'postgres') };
  // SIGQUIT also ends the backends and frees the shared memory; SIGKILL would orphan both.
  const isReady = (): Promise<unknown> => query(port, 'SELECT 1');
  return new PostgresServer({ program, args, dir, port, user, isReady, killSignal: 'SIGQUIT' }).restart();
}

/** Starts PgBouncer in transaction mode. */
export async function startPgBouncer(
  postgres: { port: number },
  { settings = {} }: { settings?: Settings } = {},
): Promise<PostgresServer> {
  const program = await copyForUnprivilegedUser(await findPgBouncer());
  const [dir, port] = await Promise.all([createOwnedDirectory('pgbouncer'), findFreePort()]);
  const listen = { listen_addr: HOST, listen_port: port, unix_socket_dir: '' };
  const all = { ...listen, auth_type: 'any', pool_mode: 'transaction', max_client_conn: 500, ...settings };
  const lines = [
    '[databases]',
    `* = host=${HOST} port=${postgres.port} user=postgres`,
    '[pgbouncer]',
    ...Object.entries(all).map(([name, value]) => `${name} = ${value}`),
  ];
  await writeFile(join(dir, 'pgbouncer.ini'), `${lines.join('\n')}\n`);
  const isReady = (): Promise<unknown> => query(port, 'SELECT 1');
  return new PostgresServer({ program, args: ['pgbouncer.ini'], dir, port, user, isReady }).restart();
}

function buildUrl(port: number): string {
  return `postgres://postgres@${HOST}:${port}/postgres`;
}

async function query<Row extends pg.QueryResultRow>(port: number, sql: string, values?: unknown[]): Promise<Row[]> {
  const client = new pg.Client({ connectionString: buildUrl(port), connectionTimeoutMillis: 10_000 });
  client.on('error', () => {}); // The pending call rejects too.
  try {
    await client.connect();
    return (await client.query<Row>(sql, values)).rows;
  } finally {
    await client.end();
  }
}

async function createOwnedDirectory(name: string): Promise<string> {
  const dir = createTempDirectory(name);
  if (user) await chown(dir, user.uid, user.gid);
  return dir;
}

/** The checkout may lie in root's home, so the unprivileged user gets a copy of what was installed there. */
async function copyForUnprivilegedUser(program: Program): Promise<Program> {
  if (!user || !program.root) return program;
  const root = await createOwnedDirectory('programs');
  await execFileAsync('cp', ['-a', `${program.root}/.`, root]);
  return { root, path: join(root, relative(program.root, program.path)) };
}
