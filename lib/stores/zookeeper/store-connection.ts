import type { Claim, ClaimRequest, LockState, StoreConnection, StoreContext } from '../../core/contract/store.js';
import type { ClaimOperation } from './claim-operation.js';
import { Claims } from './claims.js';
import { BUCKETS, decodeKeyName } from './format.js';
import { readHolders, readQueue, pruneQueue } from './queue.js';
import type { Settings } from './options.js';
import { Session } from './session.js';
import { Sweeper } from './sweeper.js';
import type { Tree } from './tree.js';

const PAGE_SIZE = 100;

/** One app's locks in ZooKeeper. */
export class ZooKeeperStoreConnection implements StoreConnection {
  private readonly session: Session;
  private readonly sweeper: Sweeper;
  private readonly claims: Claims;

  constructor(
    settings: Settings,
    private readonly context: StoreContext,
  ) {
    this.session = new Session(settings, context);
    this.sweeper = new Sweeper(this.session, Math.max(settings.sessionTimeout / 8, 100));
    this.claims = new Claims(this.session, this.sweeper, context);
  }

  /** A claim has no state of its own. Its nodes outlast it until their lease ends, so `Claims` tracks those. */
  createClaim(request: ClaimRequest): Claim {
    const { claims } = this;
    const createOperation = (minHoldMs: number, tokenCount = 1): ClaimOperation => ({
      ...request,
      minHoldMs,
      tokenCount,
    });
    return {
      acquire: (minHoldMs, tokenCount) => claims.acquire(createOperation(minHoldMs, tokenCount)),
      reassign: (previousOwner, minHoldMs) => claims.reassign(previousOwner, createOperation(minHoldMs)),
      renew: (minHoldMs) => claims.renew(createOperation(minHoldMs)),
      release: (minHoldMs) => claims.release(createOperation(minHoldMs)),
      [Symbol.dispose]: () => {},
    };
  }

  inspect(key: string): Promise<LockState> {
    return this.session.run(async (tree) => {
      const { path } = this.claims.getKeyNode(key);
      const [, queue] = await Promise.all([tree.barrier(), readQueue(tree, path)]);
      const holders = await readHolders(tree, path, queue);
      return { holders, waiting: queue.length - holders.length };
    });
  }

  async *list(prefix: string): AsyncIterable<string[]> {
    await this.session.run((tree) => tree.barrier());
    for (const bucket of BUCKETS) {
      const bucketPath = `${this.session.root}/${bucket}`;
      const names = await this.session.run((tree) => tree.getChildren(bucketPath));
      for (let start = 0; start < names.length; start += PAGE_SIZE) {
        const page = names.slice(start, start + PAGE_SIZE);
        const keys = await this.session.run((tree) =>
          Promise.all(page.map((name) => this.getKeyIfHeld(tree, bucketPath, name, prefix))),
        );
        yield keys.filter((key) => key !== undefined);
      }
    }
  }

  forceRelease(key: string, owner: string): Promise<boolean> {
    return this.claims.forceRelease(key, owner);
  }

  async close(hasAbandonedLeases: boolean): Promise<void> {
    const closing = this.session.close(hasAbandonedLeases);
    this.claims.close();
    this.sweeper.close();
    await closing;
  }

  private async getKeyIfHeld(
    tree: Tree,
    bucketPath: string,
    name: string,
    prefix: string,
  ): Promise<string | undefined> {
    const path = `${bucketPath}/${name}`;
    const key = decodeKeyName(name) ?? (await tree.read(path))?.text;
    if (!key?.startsWith(this.context.prefix + prefix)) return undefined;
    return (await pruneQueue(tree, path)).length > 0 ? key.slice(this.context.prefix.length) : undefined;
  }
}
