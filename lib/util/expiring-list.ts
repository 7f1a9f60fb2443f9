/** The length below which a list is never compacted. */
const MIN_COMPACTION_LENGTH = 16;

/** An immutable list, newest item first, that drops expired items in amortized constant time as it is extended. */
export interface ExpiringList<Item> {
  readonly item: Item;
  readonly rest: ExpiringList<Item> | undefined;
  /** The number of items that can be prepended before the next compaction. */
  readonly capacity: number;
}

/** Returns a list that starts with `item`. It contains all items of `list` for which `isExpired` is false. */
export function prependItem<Item>(
  list: ExpiringList<Item> | undefined,
  item: Item,
  isExpired: (item: Item) => boolean,
): ExpiringList<Item> {
  while (list && isExpired(list.item)) list = list.rest;
  if (list?.capacity !== 0) return { item, rest: list, capacity: list ? list.capacity - 1 : MIN_COMPACTION_LENGTH };
  const items = [...getItems(list).filter((each) => !isExpired(each))];
  const capacity = items.length + MIN_COMPACTION_LENGTH;
  const rest = items.reduceRight<typeof list | undefined>((rest, item) => ({ item, rest, capacity }), undefined);
  return { item, rest, capacity };
}

/** Yields the items of `list`, newest first. Some may have expired. */
export function* getItems<Item>(list: ExpiringList<Item> | undefined): Generator<Item> {
  for (; list; list = list.rest) yield list.item;
}
