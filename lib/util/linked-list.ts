/** The link fields of a list item. An item can be in one list at a time. */
export interface ListNode<Item> {
  previous?: Item;
  next?: Item;
}

/** An intrusive doubly linked list in insertion order, with removal in constant time. */
export class LinkedList<Item extends ListNode<Item>> {
  first?: Item;
  last?: Item;
  size = 0;

  push(item: Item): void {
    item.previous = this.last;
    if (this.last) this.last.next = item;
    else this.first = item;
    this.last = item;
    this.size++;
  }

  remove(item: Item): void {
    if (item.previous) item.previous.next = item.next;
    else this.first = item.next;
    if (item.next) item.next.previous = item.previous;
    else this.last = item.previous;
    item.previous = item.next = undefined;
    this.size--;
  }

  /** Returns a snapshot of the items. */
  toArray(): Item[] {
    const items: Item[] = [];
    for (let item = this.first; item; item = item.next) items.push(item);
    return items;
  }
}
