import type { History, LedgerTotals } from './history.js';
import type { Balances } from './protocol.js';

class Ledger {
  private readonly balances = new Map<string, number>();
  private accepted = 0;
  private rejected = 0;

  get totals(): LedgerTotals {
    const sum = [...this.balances.values()].reduce((total, balance) => total + balance, 0);
    return { accepted: this.accepted, rejected: this.rejected, sum };
  }

  read(key: string): number {
    return this.balances.get(key) ?? 0;
  }

  /** An undefined `balance` counts as a rejected write. */
  write(key: string, balance: number | undefined): void {
    if (balance === undefined) return void this.rejected++;
    this.accepted++;
    this.balances.set(key, balance);
  }
}

/**
 * Three ledgers that every exclusive holder increments by read-modify-write. `fenced` checks tokens, `asserted` is
 * written only after `assertHeld()` has passed, and `unfenced` accepts every write.
 */
export class Ledgers {
  private readonly fenced = new Ledger();
  private readonly asserted = new Ledger();
  private readonly unfenced = new Ledger();
  private readonly highestTokens = new Map<string, number>();

  get totals(): History['ledgers'] {
    return { fenced: this.fenced.totals, asserted: this.asserted.totals, unfenced: this.unfenced.totals };
  }

  read(key: string, token: number): Balances {
    const isNewest = token >= (this.highestTokens.get(key) ?? 0);
    if (isNewest) this.highestTokens.set(key, token);
    const fenced = isNewest ? this.fenced.read(key) : undefined;
    return { fenced, asserted: this.asserted.read(key), unfenced: this.unfenced.read(key) };
  }

  write(key: string, token: number, balances: Balances, wasHeld: boolean): void {
    this.fenced.write(key, this.highestTokens.get(key) === token ? balances.fenced : undefined);
    this.asserted.write(key, wasHeld ? balances.asserted : undefined);
    this.unfenced.write(key, balances.unfenced);
  }
}
