/** A multiset of the keys of nested sections, so that a key which none of them holds is recognized without a search. */
export class KeyCounter {
  private readonly countsByKey = new Map<string, number>();

  get isEmpty(): boolean {
    return this.countsByKey.size === 0;
  }

  has(key: string): boolean {
    return this.countsByKey.has(key);
  }

  add(keys: readonly string[]): this {
    for (const key of keys) this.countsByKey.set(key, (this.countsByKey.get(key) ?? 0) + 1);
    return this;
  }

  remove(keys: readonly string[]): void {
    for (const key of keys) {
      const count = this.countsByKey.get(key) ?? 0;
      if (count > 1) this.countsByKey.set(key, count - 1);
      else this.countsByKey.delete(key);
    }
  }
}
