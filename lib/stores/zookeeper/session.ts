import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import zookeeper from 'node-zookeeper-client';
import type { StoreContext } from '../../core/contract/store.js';
import type { SessionRequest } from './driver.js';
import { ROOT } from './format.js';
import { hasCode, Connection, ConnectionLostError, SessionExpiredError } from './connection.js';
import type { Settings } from './options.js';
import { Tree } from './tree.js';

const { ACL, Exception, Id, Permission } = zookeeper;
const OPEN_TO_ALL = [new ACL(Permission.ALL, new Id('world', 'anyone'))];
const CREATOR_ONLY = [new ACL(Permission.ALL, new Id('auth', ''))];

/** The maximum delay between two rounds of the servers. Elections take little longer, and leases run on meanwhile. */
const MAX_RETRY_DELAY_MS = 200;

/** Keeps one ZooKeeper session going over one connection after another, and replaces it when it has expired. */
export class Session {
  /** The path under which all locks are kept. */
  readonly root: string;
  private readonly closing = new AbortController();
  private readonly awaitingConnection = new Set<() => void>();
  private connection?: Connection;
  private tree?: Tree;
  private lastLoss?: ConnectionLostError;

  constructor(
    private readonly settings: Settings,
    private readonly context: StoreContext,
  ) {
    this.root = settings.chroot + ROOT;
    void this.runConnectionLoop();
  }

  /** Whether `close` was called. */
  get isClosed(): boolean {
    return this.closing.signal.aborted;
  }

  /** The moment at which the core gives up on an operation that starts now. */
  deadline(): number {
    return performance.now() + this.context.storeTimeout;
  }

  /** Runs a task, and runs it again on the next connection if this one breaks. No attempt starts after the deadline. */
  async run<T>(task: (tree: Tree) => Promise<T>, deadline: number = this.deadline()): Promise<T> {
    for (;;) {
      if (this.isClosed) throw new Error('The ZooKeeper store is closed');
      if (performance.now() >= deadline) throw this.lastLoss ?? new Error('ZooKeeper did not answer in time');
      try {
        if (this.tree?.isAlive) return await task(this.tree);
        await this.waitForConnection(deadline);
      } catch (error) {
        if (!(error instanceof ConnectionLostError)) throw this.wrapError(error);
      }
    }
  }

  /** Ends the session or, if it is `abandoned`, leaves it to expire with its nodes in place. */
  async close(hasAbandonedLeases: boolean): Promise<void> {
    this.closing.abort();
    this.awaitingConnection.forEach((resume) => resume());
    if (!hasAbandonedLeases && this.tree?.isAlive) await this.connection?.closeSession();
    await this.connection?.disconnect();
  }

  private async runConnectionLoop(): Promise<void> {
    const { servers, sessionTimeout, digest } = this.settings;
    const first = randomInt(servers.length);
    let request: SessionRequest = { sessionTimeout };
    for (let attempt = 1; !this.isClosed; attempt++) {
      const server = servers[(first + attempt) % servers.length];
      const connection: Connection = (this.connection = new Connection(
        server,
        request,
        digest,
        this.context.storeTimeout,
      ));
      const keys = await connection.opened.catch(() => undefined);
      if (keys)
        this.activateTree(new Tree(connection, (request = keys), this.root, digest ? CREATOR_ONLY : OPEN_TO_ALL));

      this.lastLoss = await connection.ended;
      if (this.lastLoss instanceof SessionExpiredError) request = { sessionTimeout };
      else if (attempt % servers.length === 0) await this.waitBeforeRetry();
    }
  }

  private activateTree(tree: Tree): void {
    const replacesAnother = this.tree !== undefined;
    this.tree = tree;
    this.lastLoss = undefined;
    this.awaitingConnection.forEach((resume) => resume());
    if (replacesAnother && !this.isClosed) {
      // Watches do not outlast their connection. If the session has expired, its nodes are gone too.
      this.context.recheck();
      this.context.wake();
    }
  }

  private async waitBeforeRetry(): Promise<void> {
    await sleep(randomInt(MAX_RETRY_DELAY_MS), undefined, { signal: this.closing.signal }).catch(() => {});
  }

  private waitForConnection(deadline: number): Promise<void> {
    return new Promise((resolve) => {
      const resume = (): void => {
        clearTimeout(timer);
        this.awaitingConnection.delete(resume);
        resolve();
      };
      const timer = setTimeout(resume, deadline - performance.now());
      this.awaitingConnection.add(resume);
    });
  }

  /** The server accepts any digest, so a wrong password shows only as a lack of rights. */
  private wrapError(error: unknown): unknown {
    if (!hasCode(error, Exception.NO_AUTH)) return error;
    const message = `ZooKeeper denied access to ${this.root}. Check the store's auth option and the ACLs on that path`;
    return new Error(message, { cause: error });
  }
}
