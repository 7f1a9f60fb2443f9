import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import type { WaitingLockOptions } from 'nestjs-locked';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import type { Commands, StoreConfig } from './pod-main.js';

const MAIN_PATH = join(import.meta.dirname, 'pod-main.ts');

export type Pod = Awaited<ReturnType<typeof startPod>>;
export type App = Awaited<ReturnType<Pod['createApp']>>;

interface LockReference {
  handleId: number;
}

/** Starts a child process that loads the build in `packageDirectory`. It can run several Nest applications. */
export async function startPod(packageDirectory: string) {
  const child = killOnExit(fork(MAIN_PATH, [packageDirectory], { execArgv: ['--import', 'tsx'] }));
  const exit = once(child, 'exit');
  const requests: { resolve(value: never): void; reject(error: Error): void }[] = [];
  child.on('message', ({ id, value, error }: { id: number; value: never; error?: string }) =>
    error ? requests[id].reject(new Error(error)) : requests[id].resolve(value),
  );
  void exit.then(([code, signal]) => {
    const error = new Error(`The pod for ${packageDirectory} exited (code: ${code}, signal: ${signal}).`);
    for (const { reject } of requests) reject(error);
  });
  await new Promise((resolve, reject) => requests.push({ resolve, reject }));

  function sendCommand<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>) {
    return new Promise<Awaited<ReturnType<Commands[Name]>>>((resolve, reject) =>
      // JSON would serialize an undefined trailing argument as null.
      child.send({ id: requests.push({ resolve, reject }) - 1, name, args: args.filter((arg) => arg !== undefined) }),
    );
  }

  return {
    /** Creates an application, and waits until its store grants locks. */
    async createApp(config: StoreConfig) {
      const appId = await sendCommand('createApp', config);
      await waitUntil(() => sendCommand('ping', appId).then(() => true));
      return {
        acquire: (keys: string | string[], options?: WaitingLockOptions) =>
          sendCommand('acquire', appId, keys, options),
        tryAcquire: (key: string, options?: WaitingLockOptions) => sendCommand('tryAcquire', appId, key, options),
        release: (lock: LockReference) => sendCommand('release', lock.handleId),
        isAborted: (lock: LockReference) => sendCommand('isAborted', lock.handleId),
        transfer: (lock: LockReference, withinMs: number) => sendCommand('transfer', lock.handleId, withinMs),
        resume: (ticket: string) => sendCommand('resume', appId, ticket),
        inspect: (key: string) => sendCommand('inspect', appId, key),
        list: (prefix: string) => sendCommand('list', appId, prefix),
        forceRelease: (key: string, owner: string) => sendCommand('forceRelease', appId, key, owner),

        async startWorkload(key: string, options?: WaitingLockOptions) {
          const workloadId = await sendCommand('startWorkload', appId, key, options);
          return {
            getSections: () => sendCommand('getSections', workloadId),
            stop: () => sendCommand('stopWorkload', workloadId),
          };
        },
      };
    },

    async stop() {
      child.kill('SIGKILL');
      await exit;
    },
  };
}
