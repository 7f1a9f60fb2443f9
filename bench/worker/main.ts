// A worker process. It loads one implementation, and runs the parent's commands.
import { COMMANDS, type Commands } from './commands.js';

export interface WorkerRequest {
  command: keyof Commands;
  args: unknown[];
}

export interface WorkerResponse {
  value?: unknown;
  error?: string;
}

async function handleRequest({ command, args }: WorkerRequest): Promise<WorkerResponse> {
  try {
    return { value: await (COMMANDS[command] as (...args: unknown[]) => unknown)(...args) };
  } catch (error) {
    return { error: String(error) };
  }
}

process.on('message', (request: WorkerRequest) => void handleRequest(request).then((reply) => process.send!(reply)));
process.on('disconnect', () => process.exit());
