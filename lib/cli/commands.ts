import pLimit from 'p-limit';
import type { LockState } from '../core/contract/store.js';
import type { LockService } from '../lock.service.js';
import type { CommandName } from './arguments.js';
import { formatDuration, formatTable, formatCell } from './output.js';

/** What a command found or did. */
export interface Report {
  readonly json: unknown;
  readonly text: string;
  readonly succeeded: boolean;
}

interface KeyReport extends LockState {
  readonly key: string;
}

/** The number of keys that `list` inspects concurrently. */
const PARALLEL_INSPECTIONS = 16;

export const COMMANDS: Record<CommandName, (locks: LockService, ...operands: string[]) => Promise<Report>> = {
  async list(locks, start = '') {
    const keys: string[] = [];
    for await (const key of locks.list(start)) keys.push(key);
    const limit = pLimit(PARALLEL_INSPECTIONS);
    const inspections = keys.sort().map((key) => limit(() => inspectKey(locks, key)));
    const held = (await Promise.all(inspections)).filter(({ holders }) => holders.length > 0);
    return { json: held, text: held.length > 0 ? formatKeyTable(held) : 'No key is held.', succeeded: true };
  },

  async inspect(locks, key) {
    const found = await inspectKey(locks, key);
    const text =
      found.holders.length > 0 ? formatKeyTable([found]) : `Nobody holds the key. Waiting: ${found.waiting}.`;
    return { json: found, text, succeeded: true };
  },

  async release(locks, key, owner) {
    const released = await locks.forceRelease(key, owner);
    const text = released ? 'Released.' : 'That owner does not hold the key. Nothing was released.';
    return { json: { released }, text, succeeded: released };
  },
};

async function inspectKey(locks: LockService, key: string): Promise<KeyReport> {
  return { key, ...(await locks.inspect(key)) };
}

function formatKeyTable(keys: KeyReport[]): string {
  const rows = keys.flatMap(({ key, holders, waiting }) =>
    holders.map(({ owner, name, heldFor, expiresIn }) => [
      formatCell(key),
      formatCell(owner),
      name === undefined ? '-' : formatCell(name),
      formatDuration(heldFor),
      formatDuration(expiresIn),
      String(waiting),
    ]),
  );
  return formatTable([['KEY', 'OWNER', 'NAME', 'HELD FOR', 'EXPIRES IN', 'WAITING'], ...rows]);
}
