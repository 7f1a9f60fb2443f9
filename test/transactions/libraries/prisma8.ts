import { defineContract, postgres15, postgresDriver } from '@prisma/orm-postgres/contract-builder';
import postgres, { type PostgresTransactionContext } from '@prisma/orm-postgres/runtime';
import { CallbackLedger, type Library, provideLedger } from '../ledger.js';

const requiredCapabilities = [...postgres15, ...postgresDriver] as const;

/** The client accepts a contract written in TypeScript, so no emitted contract.json is required. */
const contract = defineContract({ requiredCapabilities }, ({ field, model, type }) => ({
  models: {
    Wallet: model('Wallet', {
      fields: { id: field.column(type.String()).id(), balance: field.column(type.Int()) },
    }).sql({ table: 'wallet' }),
  },
}));

/**
 * The client creates its own `pg.Pool` for `url` on the first query. `verifyContractSignature` is off because the
 * tests create the table with SQL, so the database has no contract signature and each client would log a warning.
 */
export const createPrisma8Client = (url: string) => postgres({ contract, url, verifyContractSignature: false });

export const prisma8: Library = {
  metadata(url) {
    // Prisma's docs export the client from a module, so it is neither a provider nor a field of one.
    // Each application has its own, because a closed client cannot reconnect.
    const db = createPrisma8Client(url);

    class Prisma8Ledger extends CallbackLedger<PostgresTransactionContext<typeof contract>> {
      open = (id: string) => db.orm.public.Wallet.create({ id, balance: 0 });
      read = async (id: string) => (await (this.tx ?? db).orm.public.Wallet.where({ id }).first())!.balance;
      write = (id: string, balance: number) => this.tx!.orm.public.Wallet.where({ id }).updateFirst({ balance });
      transaction = <T>(work: () => Promise<T>) => db.transaction(this.callback(work));
      override savepoint = <T>(work: () => Promise<T>) => this.tx!.transaction(this.callback(work));

      onModuleDestroy() {
        return db.close();
      }
    }

    return { providers: [provideLedger(Prisma8Ledger)] };
  },
  savepoints: true,
  wrapsCommitError: true,
};
