import { type MySqlServer, startMariaDb, startMySql } from '../../tools/servers/mysql.js';
import { type RedisServer, startRedis } from '../../tools/servers/redis.js';
import { describeTransactionCases } from './cases.js';
import { WALLET_TABLE } from './ledger.js';
import { mariadbByHand, mysql2ByHand, queryRunner } from './libraries/by-hand.js';
import { prismaMariaDb } from './libraries/prisma-mariadb.js';

let mysql: MySqlServer;
let mariaDb: MySqlServer;
let redis: RedisServer;

beforeAll(async () => {
  [mysql, mariaDb, redis] = await Promise.all([startMySql(), startMariaDb(), startRedis()]);
  await Promise.all([mysql.query(WALLET_TABLE), mariaDb.query(WALLET_TABLE)]);
});
afterAll(() => Promise.all([mysql.stop(), mariaDb.stop(), redis.stop()]));

describe.each([
  ['mysql2 on MySQL, by hand', mysql2ByHand, () => mysql],
  ['a TypeORM QueryRunner on MySQL', queryRunner, () => mysql],
  ['mariadb on MariaDB, by hand', mariadbByHand, () => mariaDb],
  ['Prisma 7 on MariaDB', prismaMariaDb, () => mariaDb],
])('%s', (_name, library, getServer) => {
  describeTransactionCases(library, () => ({ database: getServer().url, redis: redis.url }));
});
