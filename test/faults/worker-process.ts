import { type ChildProcess, fork } from 'node:child_process';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { getMonotonicMs, type Section } from './history.js';
import type { WorkerMessage, Transfer, CoordinatorMessage, WorkerConfig } from './protocol.js';
import type { Recorder } from './recorder.js';

/** One worker process, across its restarts. */
export class WorkerProcess {
  private openSections = new Map<number, Section>();
  private child!: ChildProcess;
  private phase: 'starting' | 'ready' | 'drained' | 'ending' | 'ended' = 'ended';
  private startCount = 0;

  constructor(
    private readonly index: number,
    private readonly bundle: string,
    private readonly config: WorkerConfig,
    private readonly recorder: Recorder,
  ) {}

  isHolding(key: string): boolean {
    return [...this.openSections.values()].some(({ tokens }) => key in tokens);
  }

  async start(): Promise<void> {
    const config = JSON.stringify({ ...this.config, seed: `${this.config.seed}/${this.index}/${this.startCount++}` });
    const child = killOnExit(fork(this.bundle, [config], { execArgv: [], stdio: ['ignore', 'ignore', 'pipe', 'ipc'] }));
    let output = '';
    [this.child, this.openSections, this.phase] = [child, new Map(), 'starting'];
    child.stderr!.on('data', (text) => (output = (output + text).slice(-4_000)));
    child.on('message', (messages: WorkerMessage[]) =>
      this.send(messages.flatMap((message) => this.receive(message) ?? [])),
    );
    child.on('close', (code, signal) => {
      if (this.phase !== 'ending' || code) this.reportIncident(`exited with ${signal ?? `code ${code}`}: ${output}`);
      this.phase = 'ended';
    });
    await waitUntil(() => this.phase !== 'starting', 60_000);
  }

  async kill(): Promise<void> {
    if (this.phase === 'ended') return;
    const killedAt = getMonotonicMs();
    this.phase = 'ending';
    this.child.kill('SIGKILL');
    await waitUntil(() => this.phase === 'ended');
    for (const section of this.openSections.values()) section.crashedAt = killedAt;
  }

  pause(): void {
    this.child.kill('SIGSTOP');
  }

  resume(): void {
    this.child.kill('SIGCONT');
  }

  offerTransfer(transfer: Transfer): void {
    if (this.phase === 'ready') this.send([{ type: 'transfer', ...transfer }]);
  }

  /** Stops each caller after one more successful call. The app keeps running. */
  async drain(): Promise<void> {
    this.send([{ type: 'drain' }]);
    await waitUntil(() => this.phase !== 'ready', 90_000).catch(() => this.reportIncident('did not finish its calls'));
  }

  /** Closes the app, after which the process must exit by itself. */
  async close(): Promise<void> {
    if (this.phase !== 'drained') return;
    this.phase = 'ending';
    this.send([{ type: 'close' }]);
    await waitUntil(() => this.phase === 'ended').catch(() =>
      this.reportIncident('did not exit after its app had closed'),
    );
  }

  private receive(message: WorkerMessage): CoordinatorMessage | undefined {
    if (message.type === 'ready' || message.type === 'drained') this.phase = message.type;
    return this.recorder.recordMessage(message, this.index, this.openSections);
  }

  private send(messages: CoordinatorMessage[]): void {
    if (messages.length > 0) this.child.send(messages, () => {}); // It may just have been killed.
  }

  private reportIncident(text: string): void {
    this.recorder.incidents.push(`Worker ${this.index} ${text}`);
  }
}
