import { createHash, randomBytes } from 'node:crypto';
import { LockUsageError } from '../../errors.js';
import { validateOptions } from '../../util/option-rules.js';
import { normalizeKeys } from '../contract/keys.js';
import { CALL_RULES } from '../contract/options.js';
import type { LockMode } from '../contract/store.js';

const TICKET_PREFIX = 'lock1.';

/** The lock that a ticket stands for. */
export interface TicketData {
  readonly keys: readonly string[];
  readonly options: { readonly mode: LockMode; readonly permits: number; readonly name: string };
  /** The end of the lock's `minHold` in Unix milliseconds, or 0. */
  readonly minHoldEndTime: number;
}

/** Format version 1, as JSON in base64url. The field names and their order are fixed: tickets are compared byte for byte. */
interface StoredTicket extends Omit<TicketData, 'minHoldEndTime'> {
  readonly secret: string;
  readonly keptUntil: number;
}

/** Encodes `data` with a new random secret. */
export function createTicket(data: TicketData): string {
  return encodeTicket(data, randomBytes(16).toString('base64url'));
}

/**
 * Decodes `ticket`. One that was modified but is well formed has another owner, and so resumes nothing.
 *
 * @throws {LockUsageError} If `ticket` is malformed.
 */
export function decodeTicket(ticket: string): TicketData {
  try {
    const json = Buffer.from(ticket.slice(TICKET_PREFIX.length), 'base64url').toString();
    const { secret, keys, options, keptUntil } = JSON.parse(json) as StoredTicket;
    const data = { keys, options, minHoldEndTime: keptUntil };
    validateOptions(options, CALL_RULES, 'resume');
    normalizeKeys(keys, 'resume');
    if (encodeTicket(data, secret) === ticket && Number.isSafeInteger(keptUntil)) return data;
  } catch {
    // Every defect has the same remedy.
  }
  throw new LockUsageError('resume: the ticket is malformed. Pass the string that transfer() returned, unchanged.');
}

/** Returns the owner that holds the keys until `ticket` is resumed. It is a hash, so `inspect` does not reveal the ticket. */
export function getTicketOwner(ticket: string): string {
  return `ticket:${createHash('sha256').update(ticket).digest('hex').slice(0, 32)}/0`;
}

function encodeTicket({ keys, options: { mode, permits, name }, minHoldEndTime }: TicketData, secret: string): string {
  const stored: StoredTicket = { secret, keys, options: { mode, permits, name }, keptUntil: minHoldEndTime };
  return TICKET_PREFIX + Buffer.from(JSON.stringify(stored)).toString('base64url');
}
