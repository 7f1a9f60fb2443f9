import { type ChildProcess, spawn, type SpawnOptions } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { killOnExit } from './cleanup.js';
import { getEnvironment, type Program } from './programs.js';
import { waitUntil } from './wait-until.js';

export interface LaunchOptions {
  program: Program;
  args: string[];
  /** Its working directory, which `stop` removes. */
  dir: string;
  port: number;
  isReady: () => Promise<unknown>;
  /** The signal that ends it at once. Default: SIGKILL. */
  killSignal?: NodeJS.Signals;
  user?: Pick<SpawnOptions, 'uid' | 'gid'>;
}

/** A server process on loopback that can be killed, suspended and restarted, and never outlives this process. */
export class ServerProcess {
  readonly port: number;
  readonly dir: string;
  /** The last 8,000 characters of its stdout and stderr. */
  output = '';
  private child?: ChildProcess;
  private closed?: Promise<unknown>;

  constructor(private readonly launchOptions: LaunchOptions) {
    this.port = launchOptions.port;
    this.dir = launchOptions.dir;
  }

  get pid(): number {
    return this.child!.pid!;
  }

  get running(): boolean {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  /** Kills it if it runs, starts it on the same port and directory, and waits until it answers. */
  async restart(): Promise<this> {
    await this.kill();
    this.spawn();
    try {
      await waitUntil(() => !this.running || this.launchOptions.isReady(), 50_000);
      if (!this.running) throw new Error('The process exited before it was ready.');
      return this;
    } catch (cause) {
      await this.kill();
      throw new Error(`${this.launchOptions.program.path} did not start:\n${this.output}`, { cause });
    }
  }

  /** Ends it at once, with no orderly shutdown. Its directory stays for `restart`. */
  async kill(): Promise<void> {
    this.child?.kill(this.launchOptions.killSignal ?? 'SIGKILL');
    this.resume();
    await this.closed;
  }

  /** Kills the process and removes its directory. */
  async stop(): Promise<void> {
    await this.kill();
    await rm(this.dir, { recursive: true, force: true, maxRetries: 3 });
  }

  /** Suspends the process: connections stay open and get no responses. */
  pause(): void {
    this.child?.kill('SIGSTOP');
  }

  resume(): void {
    this.child?.kill('SIGCONT');
  }

  private spawn(): void {
    const { program, args, dir, user, killSignal } = this.launchOptions;
    const child = spawn(program.path, args, { ...user, cwd: dir, env: getEnvironment(program) });
    const record = (text: unknown): string => (this.output = (this.output + String(text)).slice(-8_000));
    child.stdout.on('data', record);
    child.stderr.on('data', record);
    child.on('error', record);
    this.closed = new Promise((resolve) => child.once('close', resolve));
    this.child = killOnExit(child, killSignal);
  }
}

/** Waits for servers that start concurrently. If one fails, stops the others. */
export async function startAll<T extends Pick<ServerProcess, 'stop'>>(starting: Promise<T>[]): Promise<T[]> {
  try {
    return await Promise.all(starting);
  } catch (error) {
    await Promise.allSettled(starting.map(async (server) => (await server).stop()));
    throw error;
  }
}

export async function stopAll(servers: Pick<ServerProcess, 'stop'>[]): Promise<void> {
  await Promise.all(servers.map((server) => server.stop()));
}
