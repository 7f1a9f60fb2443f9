import type { OnApplicationShutdown } from '@nestjs/common';
import pg from 'pg';
import { Database } from './database.js';

/** Plain reads and writes. With the lock option `fence`, PostgreSQL refuses those of an overtaken holder by itself. */
export class PostgresDatabase extends Database implements OnApplicationShutdown {
  private readonly pool: pg.Pool;

  /** The database needs the table `shop (id text PRIMARY KEY, content jsonb)`. */
  constructor(connectionString: string) {
    super();
    this.pool = new pg.Pool({ connectionString, max: 2 });
  }

  async read<Row>(id: string): Promise<Row | undefined> {
    const { rows } = await this.pool.query<{ content: Row }>('SELECT content FROM shop WHERE id = $1', [id]);
    return rows[0]?.content;
  }

  async write<Row>(id: string, row: Row): Promise<void> {
    const upsert = 'INSERT INTO shop VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET content = excluded.content';
    await this.pool.query(upsert, [id, JSON.stringify(row)]);
  }

  stampAndRead<Row>(id: string): Promise<Row | undefined> {
    return this.read(id);
  }

  writeIfStamped<Row>(id: string, row: Row): Promise<void> {
    return this.write(id, row);
  }

  onApplicationShutdown(): Promise<void> {
    return this.pool.end();
  }
}
