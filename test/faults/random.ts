import { createHash } from 'node:crypto';

/** A deterministic pseudorandom generator. */
export class Random {
  private drawCount = 0;

  constructor(private readonly seed: string) {}

  /** Returns an integer from `min` to `max`, inclusive. */
  nextInteger(min: number, max: number): number {
    const bits = createHash('sha1').update(`${this.seed}/${this.drawCount++}`).digest().readUInt32BE();
    return min + (bits % (max - min + 1));
  }

  isOneIn(odds: number): boolean {
    return this.nextInteger(1, odds) === 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.nextInteger(0, items.length - 1)];
  }

  shuffle<T>(items: readonly T[]): T[] {
    const rest = [...items];
    return items.map(() => rest.splice(this.nextInteger(0, rest.length - 1), 1)[0]);
  }
}
