import type { Tree } from './tree.js';

/** Waits for the first of some nodes to be deleted, and knows meanwhile that none has been. */
export class DeletionWatch {
  private watch?: { readonly tree: Tree; readonly paths: string[] };
  private expiryTime = Infinity;

  constructor(private readonly onChange: () => void) {}

  /** Watches these nodes instead of any before. After `ms` one of them is due to go, though nobody may delete it. */
  async start(tree: Tree, paths: string[], ms: number = Infinity): Promise<void> {
    this.stop();
    this.watch = { tree, paths };
    this.expiryTime = performance.now() + ms;
    await Promise.all(paths.map((path) => tree.watches.add(path, this.onDeleted)));
  }

  /** Whether all the nodes are still there, as far as the server behind this tree has got. */
  allExist(tree: Tree): boolean {
    return this.watch?.tree === tree && this.getRemainingMs() > 0;
  }

  /** The ms until a node is due to go. */
  getRemainingMs(): number {
    return Math.max(0, Math.ceil(this.expiryTime - performance.now()));
  }

  /** Stops watching. */
  stop(): void {
    const { watch } = this;
    this.watch = undefined;
    watch?.paths.forEach((path) => watch.tree.watches.delete(path, this.onDeleted));
  }

  private readonly onDeleted = (): void => {
    this.stop();
    this.onChange();
  };
}
