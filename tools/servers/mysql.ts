import { execFile } from 'node:child_process';
import { realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { createConnection } from 'mysql2/promise';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { getEnvironment, findProgram, installProgram, type Program } from './programs.js';
import { ServerProcess } from './server-process.js';

const execFileAsync = promisify(execFile);
const DATABASE = 'test';

type Settings = Record<string, string | number>;

/** Commits survive a kill of the server. Flushing each one to disk matters only if the machine dies. */
const TEST_SETTINGS: Settings = { innodb_flush_log_at_trx_commit: 2, sync_binlog: 0, performance_schema: 'OFF' };

/** The settings under which every commit reaches the disk, as in production. */
export const DURABLE_MYSQL: Settings = { innodb_flush_log_at_trx_commit: 1, sync_binlog: 1 };

/** MySQL or MariaDB, with an empty database `test`. `root` needs no password. */
export class MySqlServer extends ServerProcess {
  readonly host = HOST;
  readonly url = `${buildUrl(this.port)}${DATABASE}`;

  /** Runs a statement on a connection of its own, and returns the rows. */
  query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    return query(this.url, sql, values);
  }
}

export async function findMySql(): Promise<Program> {
  const packages = { conda: 'mysql-server=8', brew: 'mysql@8.4' };
  const found = await findProgram('mysqld', packages);
  // MariaDB links that name to its own server.
  return (await realpath(found.path)).endsWith('mariadbd') ? installProgram('mysqld', packages) : found;
}

export function findMariaDb(): Promise<Program> {
  return findProgram('mariadbd', { debian: 'mariadb-server-core', brew: 'mariadb' });
}

/** Starts a new MySQL 8 server. */
export async function startMySql({ settings }: { settings?: Settings } = {}): Promise<MySqlServer> {
  const [program, dir] = [await findMySql(), createTempDirectory('mysql')];
  const args = buildArguments(dir, { ...TEST_SETTINGS, mysqlx: 'OFF', innodb_redo_log_capacity: '32M', ...settings });
  await execFileAsync(program.path, [...args, '--initialize-insecure'], { env: getEnvironment(program) });
  return startServer(program, dir, args);
}

/** Starts a new MariaDB server. It has no system tables, whose scripts differ by version, and so no accounts. */
export async function startMariaDb({ settings }: { settings?: Settings } = {}): Promise<MySqlServer> {
  const [program, dir] = [await findMariaDb(), createTempDirectory('mariadb')];
  const basedir = dirname(dirname(await realpath(program.path)));
  const args = buildArguments(dir, { ...TEST_SETTINGS, basedir, skip_grant_tables: 'ON', ...settings });
  // Its files survive a kill only after one orderly shutdown.
  const bootstrap = execFileAsync(program.path, [...args, '--bootstrap'], { env: getEnvironment(program) });
  bootstrap.child.stdin!.end();
  await bootstrap;
  return startServer(program, dir, args);
}

async function startServer(program: Program, dir: string, common: string[]): Promise<MySqlServer> {
  const port = await findFreePort();
  const args = [...common, `--port=${port}`, `--bind-address=${HOST}`, '--socket=socket', '--max-connections=500'];
  const isReady = (): Promise<unknown> => query(buildUrl(port), `CREATE DATABASE IF NOT EXISTS ${DATABASE}`);
  return new MySqlServer({ program, args, dir, port, isReady }).restart();
}

function buildArguments(dir: string, settings: Settings): string[] {
  const all = { datadir: dir, ...(process.getuid?.() === 0 && { user: 'root' }), ...settings };
  return ['--no-defaults', ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)];
}

function buildUrl(port: number): string {
  return `mysql://root@${HOST}:${port}/`;
}

async function query<Row>(url: string, sql: string, values?: unknown[]): Promise<Row[]> {
  const connection = await createConnection(url);
  connection.on('error', () => {}); // The pending call rejects too.
  try {
    return (await connection.query(sql, values))[0] as Row[];
  } finally {
    await connection.end();
  }
}
