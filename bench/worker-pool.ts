import { type ChildProcess, fork, type ForkOptions } from 'node:child_process';
import { once } from 'node:events';
import { killOnExit } from '../tools/servers/cleanup.js';
import type { Job } from './job.js';
import type { Commands } from './worker/commands.js';
import type { WorkerResponse, WorkerRequest } from './worker/main.js';

const WORKER_URL = new URL('build/worker/main.js', import.meta.url);
/** How long a command may take beyond the duration of a round. */
const TIMEOUT_MARGIN_MS = 90_000;

type Result<Name extends keyof Commands> = Awaited<ReturnType<Commands[Name]>>;

/** The worker processes of one implementation. They run on plain Node, with no loader. */
export class WorkerPool {
  readonly #timeoutMs: number;
  #workers: ChildProcess[] = [];

  constructor(seconds: number) {
    this.#timeoutMs = TIMEOUT_MARGIN_MS + seconds * 1_000;
  }

  /** Starts a process for each job. The first opens before the others, because some peers race to create tables. */
  async open(jobs: Job[]): Promise<void> {
    const env = { ...process.env, NODE_OPTIONS: '', NODE_ENV: 'production' };
    const options: ForkOptions = { execArgv: ['--expose-gc'], serialization: 'advanced', env };
    this.#workers = jobs.map(() => killOnExit(fork(WORKER_URL, options)));
    const open = (job: Job): Promise<unknown> =>
      this.#sendRequest(this.#workers[job.index], { command: 'open', args: [job] });
    await open(jobs[0]);
    await Promise.all(jobs.slice(1).map(open));
  }

  /** Sends `command` to all workers concurrently, and returns their responses. */
  broadcast<Name extends keyof Commands>(command: Name, ...args: Parameters<Commands[Name]>): Promise<Result<Name>[]> {
    return Promise.all(this.#workers.map((worker) => this.#sendRequest(worker, { command, args }))) as Promise<
      Result<Name>[]
    >;
  }

  async stop(): Promise<void> {
    const running = this.#workers.splice(0).filter((worker) => worker.kill('SIGKILL'));
    await Promise.all(running.map((worker) => once(worker, 'exit')));
  }

  #sendRequest(worker: ChildProcess, request: WorkerRequest): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const settle = ({ value, error }: WorkerResponse): void => {
        clearTimeout(timer);
        worker.off('message', settle).off('exit', onExit);
        if (error) reject(new Error(error));
        else resolve(value);
      };
      const onExit = (code: number | null, signal: string | null): void =>
        settle({ error: `The worker process exited (${signal ?? code}).` });
      const timer = setTimeout(settle, this.#timeoutMs, {
        error: `The command ${request.command} timed out after ${this.#timeoutMs} ms.`,
      });
      worker.on('message', settle).on('exit', onExit);
      worker.send(request, (error) => error && settle({ error: error.message }));
    });
  }
}
