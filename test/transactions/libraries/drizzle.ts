import { Inject, Injectable } from '@nestjs/common';
import { eq } from 'drizzle-orm';
import { drizzle as connect } from 'drizzle-orm/node-postgres';
import { integer, pgTable, text } from 'drizzle-orm/pg-core';
import { CallbackLedger, type Library, provideLedger } from '../ledger.js';
import { createUnlistedLibrary } from './module-level.js';

const wallet = pgTable('wallet', { id: text().primaryKey(), balance: integer().notNull() });
const open = (url: string) => connect(url);

type Db = ReturnType<typeof open>;

@Injectable()
class DrizzleLedger extends CallbackLedger<Pick<Db, 'select' | 'update' | 'transaction'>> {
  constructor(@Inject('drizzle') private readonly db: Db) {
    super();
  }

  open = (id: string) => this.db.insert(wallet).values({ id, balance: 0 });
  read = async (id: string) => (await (this.tx ?? this.db).select().from(wallet).where(eq(wallet.id, id)))[0].balance;
  write = (id: string, balance: number) => this.tx!.update(wallet).set({ balance }).where(eq(wallet.id, id));
  transaction = <T>(work: () => Promise<T>) => this.db.transaction(this.callback(work));
  override savepoint = <T>(work: () => Promise<T>) => this.tx!.transaction(this.callback(work));
  onApplicationShutdown = () => this.db.$client.end();
}

export const drizzle: Library = {
  metadata: (url) => ({
    providers: [{ provide: 'drizzle', useFactory: () => open(url) }, provideLedger(DrizzleLedger)],
  }),
  savepoints: true,
};

export const drizzleAtModuleLevel = createUnlistedLibrary((url) => {
  const db = open(url);
  return [new DrizzleLedger(db), () => db.$client.end()];
});
