import { type ChildProcess, spawn } from 'node:child_process';
import { chmodSync, mkdtempSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Each input line replaces the list of `signal:pid`. The input ends when this process does, even by SIGKILL. */
const CLEANUP_SCRIPT = `
  while read -r line; do children=$line; done
  for child in $children; do kill -s "\${child%:*}" "\${child#*:}"; kill -s CONT "\${child#*:}"; done
  [ -z "$children" ] || sleep 0.3
  rm -rf "$1"`;

interface CleanupProcess {
  input: Socket;
  rootDirectory: string;
}

const children = new Set<string>();
let cleanupProcess: CleanupProcess | undefined;

function startCleanupProcess(): CleanupProcess {
  const rootDirectory = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
  chmodSync(rootDirectory, 0o711); // Servers that drop root must reach their own directory.
  const shell = spawn('sh', ['-c', CLEANUP_SCRIPT, 'cleanup', rootDirectory], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  shell.unref();
  return { input: (shell.stdin as Socket).unref(), rootDirectory };
}

/** Creates an empty directory that is removed, at the latest, when this process exits. */
export function createTempDirectory(name: string): string {
  cleanupProcess ??= startCleanupProcess();
  return mkdtempSync(join(cleanupProcess.rootDirectory, `${name}-`));
}

/** Sends `signal` to `child` if it is still running when this process exits, for any reason. */
export function killOnExit<T extends ChildProcess>(child: T, signal: NodeJS.Signals = 'SIGKILL'): T {
  if (child.pid === undefined) return child;
  const { input } = (cleanupProcess ??= startCleanupProcess());
  const entry = `${signal.slice('SIG'.length)}:${child.pid}`;
  const sendChildList = (): boolean => input.write(`${[...children].join(' ')}\n`);
  children.add(entry);
  sendChildList();
  return child.once('exit', () => {
    children.delete(entry);
    sendChildList();
  });
}
