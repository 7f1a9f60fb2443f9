import { type PostgresServer, startPostgres } from '../../tools/servers/postgres.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { describeTransactionCases } from './cases.js';
import { WALLET_TABLE } from './ledger.js';
import * as byHand from './libraries/by-hand.js';
import { drizzleAtModuleLevel } from './libraries/drizzle.js';
import { prismaAtModuleLevel } from './libraries/prisma.js';
import { prisma8 } from './libraries/prisma8.js';

let postgres: PostgresServer;
let redis: RedisServer;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  await postgres.query(WALLET_TABLE);
});
afterAll(() => Promise.all([postgres.stop(), redis.stop()]));

describe.each([
  ['pg, by hand', byHand.pgByHand],
  ['postgres.js 4, sql.begin', byHand.postgresJs.callback],
  ['postgres.js 4, by hand', byHand.postgresJs.reserved],
  ['a TypeORM QueryRunner', byHand.queryRunner],
  ['Knex, by hand', byHand.knexByHand],
  ['Sequelize, by hand', byHand.sequelizeByHand],
  ['Kysely, by hand', byHand.kyselyByHand],
  ['MikroORM, by hand', byHand.mikroOrmByHand],
  ['Kysely at module level', byHand.kyselyAtModuleLevel],
  ['Drizzle at module level', drizzleAtModuleLevel],
  ['Prisma 7 at module level', prismaAtModuleLevel],
  ['Prisma 8 at module level', prisma8],
  ['postgres.js 3, sql.begin', byHand.postgresJs3.callback],
  ['postgres.js 3, by hand', byHand.postgresJs3.reserved],
])(
  '%s',
  (_name, library) => void describeTransactionCases(library, () => ({ database: postgres.url, redis: redis.url })),
);
