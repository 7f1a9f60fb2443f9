import { ConflictException } from '@nestjs/common';

/** A newer lock holder has read the row, so this one's lock must have run out. */
export class StaleHolderException extends ConflictException {
  constructor() {
    super('Someone else has taken over this change. Try again.');
  }
}

/**
 * The shop's rows, behind a fence. A lock cannot stop a holder that was paused past its lease from writing late, but
 * the database can. Checking the fencing token on the write alone is not enough, as the late write could land between
 * the next holder's read and write. So the read stamps the row, and the write needs that stamp.
 */
export abstract class Database {
  abstract read<Row>(id: string): Promise<Row | undefined>;

  abstract write<Row>(id: string, row: Row): Promise<void>;

  /** Stamps the row with the token and reads it. Throws `StaleHolderException` if it has a newer stamp. */
  abstract stampAndRead<Row>(id: string, fencingToken: number): Promise<Row | undefined>;

  /** Writes the row. Throws `StaleHolderException` unless the stamp is still this token. */
  abstract writeIfStamped<Row>(id: string, row: Row, fencingToken: number): Promise<void>;
}
