import { Injectable } from '@nestjs/common';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { config } from './config.js';

const SELECT_BALANCE = 'SELECT balance FROM ledger';

/** Plain SQL, with no token. The pools are fields of a provider, because the drivers are bundled. */
@Injectable()
export class SqlLedgers {
  private readonly postgres = new pg.Pool({ connectionString: config.ledgerUrls?.postgres });
  private readonly mysql = mysql.createPool({ uri: config.ledgerUrls?.mysql });

  /** Reads both balances, runs `work`, and writes them back plus 1: on PostgreSQL without a transaction, on MySQL in one. */
  async creditAround(work: () => Promise<void>): Promise<void> {
    if (!config.ledgerUrls) return work();
    const createUpdate = (rows: unknown) =>
      `UPDATE ledger SET balance = ${(rows as { balance: number }[])[0].balance + 1}, credit_count = credit_count + 1`;
    const connection = await this.mysql.getConnection();
    try {
      await connection.beginTransaction();
      const [{ rows }, [mysqlRows]] = [
        await this.postgres.query(SELECT_BALANCE),
        await connection.query(SELECT_BALANCE),
      ];
      await work();
      await this.postgres.query(createUpdate(rows));
      await connection.query(createUpdate(mysqlRows));
      await connection.commit();
    } finally {
      await connection.rollback();
      connection.release();
    }
  }

  async onApplicationShutdown(): Promise<void> {
    await Promise.all([this.postgres.end(), this.mysql.end()]);
  }
}
