import { DRIZZLE } from './adapters/drizzle.js';
import { KNEX } from './adapters/knex.js';
import { KYSELY } from './adapters/kysely.js';
import { MIKRO_ORM } from './adapters/mikro-orm.js';
import { NESTJS_CLS } from './adapters/nestjs-cls.js';
import { PRISMA, PRISMA_RUNTIME } from './adapters/prisma.js';
import { SEQUELIZE } from './adapters/sequelize.js';
import { TYPEORM } from './adapters/typeorm.js';
import { MARIADB } from './drivers/mariadb.js';
import { MONGODB } from './drivers/mongodb.js';
import { MYSQL2 } from './drivers/mysql2.js';
import { PG } from './drivers/pg.js';
import { POSTGRES_JS } from './drivers/postgres-js.js';
import type { Integration } from './integration.js';

/** These observe every transaction, however it was begun. */
export const DRIVERS: readonly Integration[] = [PG, POSTGRES_JS, MYSQL2, MARIADB, MONGODB];

/** These prove which calls belong to a transaction, and cover the callbacks of their library on other drivers. */
export const ADAPTERS: readonly Integration[] = [
  TYPEORM,
  PRISMA,
  PRISMA_RUNTIME,
  DRIZZLE,
  KYSELY,
  KNEX,
  SEQUELIZE,
  MIKRO_ORM,
  NESTJS_CLS,
];
