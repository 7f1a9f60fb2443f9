/** The map is copied after this many deletions, plus one for each entry. */
const DELETIONS_PER_COPY = 1_024;

/**
 * A map whose entries are added and deleted with every call. V8 links each table that a `Map` outgrows to its successor,
 * so once one is in the old generation, all later ones survive until a full collection. A periodic copy cuts that chain.
 */
export class ChurnMap<Key, Value> {
  private map = new Map<Key, Value>();
  private deletionCount = 0;

  get size(): number {
    return this.map.size;
  }

  get(key: Key): Value | undefined {
    return this.map.get(key);
  }

  set(key: Key, value: Value): void {
    this.map.set(key, value);
  }

  delete(key: Key): void {
    if (!this.map.delete(key) || ++this.deletionCount < DELETIONS_PER_COPY + this.map.size) return;
    this.map = new Map(this.map);
    this.deletionCount = 0;
  }

  /** Returns a snapshot of the values. */
  values(): Value[] {
    return [...this.map.values()];
  }
}
