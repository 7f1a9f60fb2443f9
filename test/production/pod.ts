import { fork } from 'node:child_process';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { bundleProgram } from '../support/bundle.js';
import type { Address } from '../support/redis-address.js';

/**
 * `lock` takes a key with a body that first blocks the event loop for `blockMs` ms, and ends on `finish`.
 * `warm-up` acquires it with an empty body.
 */
export type PodCommand = { type: 'lock' | 'warm-up'; key: string; blockMs?: number } | { type: 'finish' };

export interface PodReport {
  type: 'ready' | 'requested' | 'warmed-up' | 'entered' | 'unblocked' | 'aborted' | 'outcome' | 'log';
  value?: unknown;
}

let program: Promise<string> | undefined;

/** An app at default settings in a process of its own, which can be killed or frozen. */
export async function startPod(address: Address) {
  program ??= bundleProgram(new URL('pod.main.ts', import.meta.url));
  const child = killOnExit(fork(await program, [JSON.stringify(address)], { execArgv: [] }));
  const reports: PodReport[] = [];
  child.on('message', (report: PodReport) => reports.push(report));
  const getReports = (type: PodReport['type']) =>
    reports.filter((report) => report.type === type).map(({ value }) => value);
  const waitForReport = (type: PodReport['type']) =>
    waitUntil(() => getReports(type).length, 40_000).then(() => getReports(type)[0]);
  await waitForReport('ready');
  return {
    getReports,
    waitForReport,
    send: (command: PodCommand) => child.send(command),
    pause: () => child.kill('SIGSTOP'),
    resume: () => child.kill('SIGCONT'),
    stop: () => child.kill('SIGKILL'),
  };
}
