import { getMonotonicMs, type History, type Section } from './history.js';
import { Ledgers } from './ledgers.js';
import type { Balances, WorkerMessage, Transfer, CoordinatorMessage } from './protocol.js';

/** Serves the ledgers to the workers, and records their messages. */
export class Recorder {
  readonly ledgers = new Ledgers();
  readonly sections: Section[] = [];
  readonly jobRuns: History['jobRuns'] = [];
  readonly outcomes: Record<string, number> = {};
  readonly incidents: string[] = [];

  constructor(private readonly onTransfer: (transfer: Transfer) => void) {}

  /** Records a message from `worker`, and returns the reply if the message requires one. */
  recordMessage(
    message: WorkerMessage,
    worker: number,
    openSections: Map<number, Section>,
  ): CoordinatorMessage | undefined {
    switch (message.type) {
      case 'enter': {
        const { id, tokens, capacity, startTime, endTime, transferredToken } = message;
        const section = { worker, tokens, capacity, startTime, endTime, transferredToken };
        this.sections.push(section);
        openSections.set(id, section);
        return { type: 'reply', id, balances: capacity === 1 ? this.read(tokens) : {} };
      }
      case 'held':
        openSections.get(message.id)!.endTime = message.endTime;
        break;
      case 'leave': {
        const { id, balances, endTime } = message;
        const section = openSections.get(id)!;
        openSections.delete(id);
        section.endTime = endTime ?? section.endTime;
        section.endedAt = getMonotonicMs();
        for (const key in balances) this.ledgers.write(key, section.tokens[key], balances[key], endTime !== undefined);
        return { type: 'reply', id, balances: {} };
      }
      case 'transfer':
        this.onTransfer(message);
        break;
      case 'tick':
        this.jobRuns.push({ tick: message.tick, time: getMonotonicMs() });
        break;
      case 'outcomes':
        for (const name in message.counts) this.outcomes[name] = (this.outcomes[name] ?? 0) + message.counts[name];
        break;
      case 'incident':
        this.incidents.push(`Worker ${worker}: ${message.text}`);
    }
    return undefined;
  }

  private read(tokens: Section['tokens']): Record<string, Balances> {
    return Object.fromEntries(Object.entries(tokens).map(([key, token]) => [key, this.ledgers.read(key, token)]));
  }
}
