import { ClsPluginTransactional, Propagation, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { Injectable } from '@nestjs/common';
import { getDataSourceToken, TypeOrmModule } from '@nestjs/typeorm';
import { ClsModule } from 'nestjs-cls';
import { Column, DataSource, Entity, type EntityManager, PrimaryColumn } from 'typeorm';
import { CallbackLedger, Ledger, type Library, provideLedger } from '../ledger.js';

@Entity()
export class Wallet {
  @PrimaryColumn() id!: string;
  @Column() balance!: number;
}

export const typeOrmOptions = (url: string) => ({ type: 'postgres' as const, url, entities: [Wallet] });

@Injectable()
class TypeOrmLedger extends CallbackLedger<EntityManager> {
  constructor(private readonly db: DataSource) {
    super();
  }

  open = (id: string) => this.db.manager.insert(Wallet, { id, balance: 0 });
  read = async (id: string) => (await (this.tx ?? this.db.manager).findOneByOrFail(Wallet, { id })).balance;
  write = (id: string, balance: number) => this.tx!.update(Wallet, { id }, { balance });
  transaction = <T>(work: () => Promise<T>) => this.db.transaction('READ COMMITTED', this.callback(work));
  override savepoint = <T>(work: () => Promise<T>) => this.tx!.transaction(this.callback(work));
}

export const typeorm: Library = {
  metadata: (url) => ({
    imports: [TypeOrmModule.forRoot(typeOrmOptions(url))],
    providers: [provideLedger(TypeOrmLedger)],
  }),
  savepoints: true,
};

@Injectable()
class ClsLedger extends Ledger {
  constructor(private readonly host: TransactionHost<TransactionalAdapterTypeOrm>) {
    super();
  }

  open = (id: string) => this.host.tx.insert(Wallet, { id, balance: 0 });
  read = async (id: string) => (await this.host.tx.findOneByOrFail(Wallet, { id })).balance;
  write = (id: string, balance: number) => this.host.tx.update(Wallet, { id }, { balance });
  transaction = <T>(work: () => Promise<T>) => this.host.withTransaction(work);
  override savepoint = <T>(work: () => Promise<T>) => this.host.withTransaction(Propagation.Nested, work);
}

export const nestjsCls: Library = {
  metadata(url) {
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: getDataSourceToken() });
    const plugins = [new ClsPluginTransactional({ imports: [TypeOrmModule], adapter })];
    return {
      imports: [TypeOrmModule.forRoot(typeOrmOptions(url)), ClsModule.forRoot({ plugins })],
      providers: [provideLedger(ClsLedger)],
    };
  },
  transactional: Transactional(),
  savepoints: true,
};
