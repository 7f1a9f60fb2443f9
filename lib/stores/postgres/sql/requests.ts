import type { LockHolder } from '../../../core/contract/store.js';

/** All of a request but its key and owner. Most requests of a batch have the same parameters, which are sent once. */
export interface RequestParameters {
  kind: 'acquire' | 'reassign' | 'renew' | 'release' | 'force' | 'inspect' | 'probe';
  /** For how long from now the owner is to hold the key. */
  ms?: number;
  shared?: boolean;
  permits?: number;
  /** The call's name, in base64. */
  name?: string;
  /** How long a busy claim keeps its queue position, in ms. If it is absent, the claim does not queue. */
  queueFor?: number;
  /** How many tokens to put into a direct grant. Without it, a waiter is only woken. */
  tokens?: number;
  /** The holder that a `reassign` replaces. */
  holder?: string;
}

/** One operation as `lock_apply_v2` takes it. */
export interface Request {
  parameters: RequestParameters;
  /** Prefix and key, in base64. */
  key: string;
  /** Empty where the operation has none. */
  owner: string;
}

/** An `acquire` was refused. */
export interface BusyOutcome {
  /** The waiters ahead of the claim. Counting stops at 50, or at the claim's permits if those are more. */
  ahead: number;
  /** The time until a blocking claim may have expired, in ms. */
  expiresIn: number;
}

/** What `lock_apply_v2` answers to each kind of request. */
export interface Outcomes {
  acquire: true | BusyOutcome | { permits: number };
  reassign: boolean;
  renew: boolean;
  release: boolean;
  force: boolean;
  /** Names are in base64. */
  inspect: { holders: LockHolder[]; waiting: number };
  probe: null;
}

/** The result of `lock_apply_v2`. */
export interface BatchResult {
  /** The server's clock, in ms since 1970. */
  now: number;
  outcomes: Outcomes[RequestParameters['kind']][];
  /** The first of `reserved` consecutive tokens: at least one for each claim, if any was granted. */
  firstToken: number;
  reserved: number;
  /** The hints that were not sent as notifications, because their owner is the caller's or does not listen. */
  hints: string[];
}

/** The result of `lock_apply_v2` for a batch that came after its deadline, and did nothing. */
export type ExpiredBatchResult = Pick<BatchResult, 'now'>;

/** Requests with the same parameters, whose owners start with the same text. */
interface Group {
  positions: number[];
  keys: string[];
  ownerEnds: string[];
}

/** The JSON around one group's values, and around one request's. */
const GROUP_OVERHEAD = 40;
const REQUEST_OVERHEAD = 10;

/** The requests of one batch, as the JSON that `lock_apply_v2` takes. */
export class RequestList {
  /** At least the length of the JSON. */
  bytes = 0;
  length = 0;
  private readonly groups = new Map<string, Group>();

  /** Adds a request, unless that would take the JSON above `maxBytes`. */
  add({ parameters, key, owner }: Request, maxBytes: number): boolean {
    const split = owner.lastIndexOf('/') + 1;
    const common = `${JSON.stringify(parameters).slice(1, -1)},"ownerStart":${JSON.stringify(owner.slice(0, split))}`;
    let group = this.groups.get(common);
    const bytes = key.length + owner.length - split + REQUEST_OVERHEAD + (group ? 0 : common.length + GROUP_OVERHEAD);
    if (this.bytes + bytes > maxBytes) return false;

    if (!group) this.groups.set(common, (group = { positions: [], keys: [], ownerEnds: [] }));
    group.positions.push(++this.length);
    group.keys.push(key);
    group.ownerEnds.push(owner.slice(split));
    this.bytes += bytes;
    return true;
  }

  /** An array with one object for each group: its parameters, `ownerStart`, and the three lists. */
  toString(): string {
    return `[${Array.from(this.groups, ([common, group]) => `{${common},${JSON.stringify(group).slice(1)}`).join()}]`;
  }
}
