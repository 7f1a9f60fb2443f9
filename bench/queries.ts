// Measures what the driver hooks cost a query outside any lock, and what the fence costs a locked call.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { startMySql } from '../tools/servers/mysql.js';
import { startPostgres } from '../tools/servers/postgres.js';
import { buildBenchmark } from './prepare.js';

buildBenchmark();
const servers = await Promise.all([startPostgres(), startMySql()]);
try {
  const program = join(import.meta.dirname, 'build', 'worker', 'queries.js');
  execFileSync(process.execPath, [program, ...servers.map(({ url }) => url)], { stdio: 'inherit' });
} finally {
  await Promise.all(servers.map((server) => server.stop()));
}
