import { posix } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import zookeeper, { type ACL, type Stat, type Transaction } from 'node-zookeeper-client';
import type { SessionKeys } from './driver.js';
import type { KeyNode } from './format.js';
import { hasCode, type Connection } from './connection.js';
import { Watches } from './watches.js';

const { BAD_VERSION, NO_NODE, NODE_EXISTS, NOT_EMPTY } = zookeeper.Exception;
const { PERSISTENT, EPHEMERAL, EPHEMERAL_SEQUENTIAL } = zookeeper.CreateMode;
const EMPTY = Buffer.alloc(0);

/** What a write tells about itself and its node. */
export interface WriteResult {
  readonly zxid: number;
  /** Whether the node is an ephemeral one of this session. */
  readonly own: boolean;
}

/** A node's data, and its last write. */
export interface NodeData {
  readonly text: string;
  /** By the leader's clock. */
  readonly writtenAt: number;
  readonly version: number;
}

type Build = (steps: Transaction) => Transaction;

interface StepResult {
  path: string;
  stat: Stat;
}

/** ZooKeeper's nodes, as seen over one connection. A missing node is a result here, not an error. */
export class Tree {
  readonly watches: Watches;
  private nextProof?: Promise<void>;

  constructor(
    private readonly connection: Connection,
    readonly session: SessionKeys,
    private readonly root: string,
    private readonly acl: ACL[],
  ) {
    this.watches = new Watches(connection);
  }

  /** Whether the connection has not ended. */
  get isAlive(): boolean {
    return this.connection.isAlive;
  }

  /**
   * A write that changes nothing. It passes only if a quorum knows the session, and reads that follow it see all that
   * was written before, even on a follower that lags.
   */
  async barrier(): Promise<void> {
    await ignoreErrorCodes(
      this.commit((steps) => steps.check(this.root)),
      NO_NODE,
    );
  }

  /**
   * Two barriers in a row, shared by the callers of one tick. After the first, the server has answered the leader's
   * earlier pings, which is how it reports live sessions. After the second, those answers have arrived.
   */
  proveSession(): Promise<void> {
    return (this.nextProof ??= setImmediate().then(async () => {
      this.nextProof = undefined;
      await this.barrier();
      await this.barrier();
    }));
  }

  /** The names of a node's children. */
  async getChildren(path: string): Promise<string[]> {
    const names = this.connection.request<string[]>((client, done) => client.getChildren(path, done));
    return (await ignoreErrorCodes(names, NO_NODE)) ?? [];
  }

  /** Reads a node. */
  read(path: string): Promise<NodeData | undefined> {
    const reading = this.connection.request<NodeData>((client, done) =>
      client.getData(path, (error, data: Buffer | undefined, stat) =>
        done(error, stat && { text: data?.toString() ?? '', writtenAt: decodeLong(stat.mtime), version: stat.version }),
      ),
    );
    return ignoreErrorCodes(reading, NO_NODE);
  }

  /** The leader's clock, which only a write shows. */
  async now(): Promise<number> {
    const [{ stat }] = await this.commit((steps) => steps.setData(this.root, EMPTY));
    return decodeLong(stat.mtime);
  }

  /** Creates a key's node with its first entry, or neither if the node exists. Returns the entry's name. */
  async createQueue(key: KeyNode, entryPrefix: string): Promise<string | undefined> {
    const creating = this.commit((steps) =>
      steps
        .create(key.path, key.data, this.acl, PERSISTENT)
        .create(`${key.path}/${entryPrefix}`, this.acl, EPHEMERAL_SEQUENTIAL),
    );
    try {
      const results = await ignoreErrorCodes(creating, NODE_EXISTS);
      return results && posix.basename(results[1].path);
    } catch (error) {
      if (!hasCode(error, NO_NODE)) throw error;
      await this.createParentNodes(posix.dirname(key.path));
      return this.createQueue(key, entryPrefix);
    }
  }

  /** Adds an entry to a key's node, if that still exists. */
  async createEntry(key: KeyNode, entryPrefix: string): Promise<void> {
    await ignoreErrorCodes(
      this.commit((steps) => steps.create(`${key.path}/${entryPrefix}`, this.acl, EPHEMERAL_SEQUENTIAL)),
      NO_NODE,
    );
  }

  /** Writes to a node. In the same transaction it creates a persistent `copy`, if one is named. */
  write(path: string, text: string, copy?: string): Promise<WriteResult | undefined> {
    const data = Buffer.from(text);
    return this.commitWrite(path, data, (steps) =>
      copy === undefined ? steps : steps.create(copy, data, this.acl, PERSISTENT),
    );
  }

  /** Deletes some nodes and creates another in one transaction, if all of them still exist. */
  replace(old: string[], path: string, text: string, persistent: boolean): Promise<WriteResult | undefined> {
    return this.commitWrite(path, Buffer.from(text), (steps) => {
      old.forEach((node) => steps.remove(node));
      return steps.create(path, this.acl, persistent ? PERSISTENT : EPHEMERAL);
    });
  }

  /** Deletes a node, unless it has children or another `version` than the one given. Resolves to true if it did. */
  async remove(path: string, version: number = -1): Promise<boolean> {
    const removing = this.connection.request<true>((client, done) =>
      client.remove(path, version, (error) => done(error, true)),
    );
    return (await ignoreErrorCodes(removing, NO_NODE, NOT_EMPTY, BAD_VERSION)) ?? false;
  }

  /** Commits some steps with a write behind them, which is the only step whose answer shows the zxid. */
  private async commitWrite(path: string, data: Buffer, before: Build): Promise<WriteResult | undefined> {
    const writing = this.commit((steps) => before(steps).setData(path, data));
    const stat = (await ignoreErrorCodes(writing, NO_NODE))?.at(-1)?.stat;
    return stat && { zxid: decodeLong(stat.mzxid), own: stat.ephemeralOwner.equals(this.session.sessionId) };
  }

  /** From the bottom up, as the server refuses even to say that a node exists where the user may not create it. */
  private async createParentNodes(path: string): Promise<void> {
    try {
      await ignoreErrorCodes(
        this.commit((steps) => steps.create(path, this.acl, PERSISTENT)),
        NODE_EXISTS,
      );
    } catch (error) {
      if (!hasCode(error, NO_NODE)) throw error;
      await this.createParentNodes(posix.dirname(path));
      await this.createParentNodes(path);
    }
  }

  private commit(build: Build): Promise<StepResult[]> {
    return this.connection.request((client, done) => build(client.transaction()).commit(done));
  }
}

async function ignoreErrorCodes<T>(response: Promise<T>, ...codes: number[]): Promise<T | undefined> {
  try {
    return await response;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}

function decodeLong(long: Buffer): number {
  return Number(long.readBigUInt64BE());
}
