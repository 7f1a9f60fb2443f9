import { AsyncLocalStorage } from 'node:async_hooks';
import type { ModuleMetadata } from '@nestjs/common';

/** The table `wallet`, through one library. Reads and writes join the transaction that they are called in. */
export abstract class Ledger {
  abstract read(id: string): Promise<number>;
  abstract write(id: string, balance: number): Promise<unknown>;
  abstract open(id: string): Promise<unknown>;
  abstract transaction<T>(work: () => Promise<T>): Promise<T>;
  savepoint?<T>(work: () => Promise<T>): Promise<T>;

  /** Starts work that outlives the present transaction. */
  detach<T>(work: () => T) {
    return work();
  }
}

/** A library, set up as its docs or Nest's say. */
export interface Library {
  /** Provides `Ledger`. */
  metadata(url: string): ModuleMetadata;
  /** The library's own `@Transactional()`, if it has one. */
  transactional?: MethodDecorator;
  savepoints: boolean;
  /** True if the library rejects a failed commit with its own error, which has the driver's as its `cause`. */
  wrapsCommitError?: boolean;
}

/** For a library that hands its transaction to a callback. */
export abstract class CallbackLedger<Tx> extends Ledger {
  private readonly current = new AsyncLocalStorage<Tx>();

  protected get tx() {
    return this.current.getStore();
  }

  protected callback<T>(work: () => Promise<T>) {
    return (tx: Tx) => this.current.run(tx, work);
  }
}

export const provideLedger = (useClass: new (...args: never[]) => Ledger) => ({ provide: Ledger, useClass });

export const WALLET_TABLE = 'CREATE TABLE wallet (id varchar(64) PRIMARY KEY, balance integer NOT NULL)';
