import { setImmediate as roundTrip } from 'node:timers/promises';
import { Database, StaleHolderException } from './database.js';

/** For apps that share one process. */
export class MemoryDatabase extends Database {
  private readonly rows = new Map<string, unknown>();
  private readonly stamps = new Map<string, number>();

  async read<Row>(id: string): Promise<Row | undefined> {
    await roundTrip();
    return this.rows.get(id) as Row | undefined;
  }

  async write<Row>(id: string, row: Row): Promise<void> {
    await roundTrip();
    this.rows.set(id, row);
  }

  async stampAndRead<Row>(id: string, fencingToken: number): Promise<Row | undefined> {
    await roundTrip();
    if (fencingToken < (this.stamps.get(id) ?? 0)) throw new StaleHolderException();
    this.stamps.set(id, fencingToken);
    return this.rows.get(id) as Row | undefined;
  }

  async writeIfStamped<Row>(id: string, row: Row, fencingToken: number): Promise<void> {
    await roundTrip();
    if (this.stamps.get(id) !== fencingToken) throw new StaleHolderException();
    this.rows.set(id, row);
  }
}
