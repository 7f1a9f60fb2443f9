import { EntityManager, TransactionContext } from '@mikro-orm/core';
import { Entity, PrimaryKey, Property, ReflectMetadataProvider, Transactional } from '@mikro-orm/decorators/legacy';
import { MikroOrmModule } from '@mikro-orm/nestjs';
import { PostgreSqlDriver } from '@mikro-orm/postgresql';
import { Injectable } from '@nestjs/common';
import { Ledger, type Library, provideLedger } from '../ledger.js';

@Entity()
export class Wallet {
  @PrimaryKey() id!: string;
  @Property() balance!: number;
  @Property({ type: 'text', nullable: true }) owner?: string | null;
}

@Injectable()
class MikroOrmLedger extends Ledger {
  constructor(readonly em: EntityManager) {
    super();
  }

  async read(id: string) {
    const em = this.em.isInTransaction() ? this.em : this.em.fork();
    return (await em.findOneOrFail(Wallet, id)).balance;
  }

  /** Nothing reaches the database until the flush, which follows the transaction's callback. */
  async write(id: string, balance: number) {
    (await this.em.findOneOrFail(Wallet, id)).balance = balance;
  }

  override detach<T>(work: () => T) {
    return TransactionContext.create(this.em.fork(), work);
  }

  open = (id: string) => this.em.fork().insert(Wallet, { id, balance: 0 });
  transaction = <T>(work: () => Promise<T>) => this.em.transactional(work);
  override savepoint = <T>(work: () => Promise<T>) => this.em.transactional(work, { clear: true });
}

export const mikroOrm: Library = {
  metadata: (clientUrl) => ({
    imports: [
      MikroOrmModule.forRoot({
        driver: PostgreSqlDriver,
        clientUrl,
        entities: [Wallet],
        metadataProvider: ReflectMetadataProvider,
      }),
    ],
    providers: [provideLedger(MikroOrmLedger)],
  }),
  transactional: Transactional({ context: ({ ledger }: { ledger: MikroOrmLedger }) => ledger.em }) as MethodDecorator,
  savepoints: true,
};
