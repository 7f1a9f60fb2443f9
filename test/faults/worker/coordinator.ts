import type { Balances, WorkerMessage, Transfer, CoordinatorMessage } from '../protocol.js';

const replyResolvers = new Map<number, (balances: Record<string, Balances>) => void>();
const commandResolvers = new Map<string, () => void>();
let transferListener: (transfer: Transfer) => void;
const pendingMessages: WorkerMessage[] = [];

process.on('message', (messages: CoordinatorMessage[]) => {
  for (const message of messages) {
    if (message.type === 'reply') {
      replyResolvers.get(message.id)!(message.balances);
      replyResolvers.delete(message.id);
    } else if (message.type === 'transfer') {
      transferListener(message);
    } else {
      commandResolvers.get(message.type)?.();
    }
  }
});

/** Sends `message`, batched with the others of the same event loop iteration. */
export function sendMessage(message: WorkerMessage): void {
  if (pendingMessages.push(message) === 1)
    setImmediate(() => process.connected && process.send!(pendingMessages.splice(0)));
}

export function sendRequest(message: WorkerMessage & { id: number }): Promise<Record<string, Balances>> {
  sendMessage(message);
  return new Promise((resolve) => replyResolvers.set(message.id, resolve));
}

export function waitForCommand(type: 'drain' | 'close'): Promise<void> {
  return new Promise((resolve) => commandResolvers.set(type, resolve));
}

export function onTransfer(listener: typeof transferListener): void {
  transferListener = listener;
}
