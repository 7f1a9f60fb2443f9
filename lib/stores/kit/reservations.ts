import { type Snapshot, type Reservation, RESERVATION_TTL_MS, type TableClient } from './table-client.js';

/** Every read returns all reservations, so their number is limited. */
const MAX_RESERVATIONS = 8;

/** The maximum number of attempts to modify the reservations. */
const MAX_ATTEMPTS = 3;

/**
 * Prevents starvation. The app with the lowest latency could win every compare-and-swap on a contended record, so an
 * app with repeated conflicts reserves the key, and the others delay their writes until it has written. Reservations
 * affect only the order of writes, never safety.
 */
export class Reservations {
  constructor(
    private readonly client: TableClient,
    private readonly clientId: string,
  ) {}

  /** True if another app has reserved `key`. */
  isReservedByOther(key: string, { reservations }: Snapshot): boolean {
    return reservations.some((reservation) => reservation.key === key && reservation.by !== this.clientId);
  }

  /** Reserves each of `keys` that is not reserved yet. */
  reserve(keys: readonly string[]): Promise<void> {
    return this.updateReservations((current, now) => {
      const free = keys.filter((key) => !current.some((reservation) => reservation.key === key));
      const added = free.map((key) => ({ key, by: this.clientId, until: now + RESERVATION_TTL_MS }));
      return [...current, ...added].slice(0, MAX_RESERVATIONS);
    });
  }

  cancel(keys: readonly string[]): Promise<void> {
    return this.updateReservations((current) =>
      current.filter(({ key, by }) => by !== this.clientId || !keys.includes(key)),
    );
  }

  private async updateReservations(change: (current: Reservation[], now: number) => Reservation[]): Promise<void> {
    try {
      for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        const { snapshot } = await this.client.read([]);
        const changed = change(snapshot.reservations, snapshot.now);
        if (changed.length === snapshot.reservations.length) return;
        if (await this.client.writeWatermark(snapshot, snapshot.watermark, changed)) return;
      }
    } catch {
      // The write that needs the reservation reports the error.
    }
  }
}
