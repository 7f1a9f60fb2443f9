import { setTimeout as sleep } from 'node:timers/promises';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { stopAll } from '../../tools/servers/server-process.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { startProcess } from './shops.js';

const TTL_MS = 2_000;

/** The first server's fraud check is long enough to pause it there. */
const SLOW_FRAUD_CHECK_MS = 3_000;
const PAUSE_DELAY_MS = 500;

/** A server whose sale is suspended between its read and its write. */
export interface PausedSale {
  /** Starts the sale, and suspends the server. The result resumes it, and resolves to the response's status. */
  start(item: string): Promise<() => Promise<number>>;
  stop(): Promise<void>;
}

/** Starts a PostgreSQL server for the shop's rows, and returns the variables that make a shop fence its writes there. */
export async function startFencedDatabase(): Promise<{
  env: NodeJS.ProcessEnv;
  startSlowShop(env: NodeJS.ProcessEnv): Promise<PausedSale>;
}> {
  const postgres = await startPostgres({ settings: { max_connections: 300 } });
  await postgres.query('CREATE TABLE shop (id text PRIMARY KEY, content jsonb)');
  const readTokens = async (item: string): Promise<string> =>
    JSON.stringify(
      await postgres.query('SELECT max(token) FROM nestjs_locked_fence WHERE lock_key LIKE $1', [`%${item}`]),
    );

  const startSlowShop = async (env: NodeJS.ProcessEnv): Promise<PausedSale> => {
    const port = await findFreePort();
    const url = `http://${HOST}:${port}`;
    const shop = await startProcess(port, { ...env, FRAUD_CHECK_MS: String(SLOW_FRAUD_CHECK_MS) });
    const start = async (item: string): Promise<() => Promise<number>> => {
      const tokens = await readTokens(item);
      const response = fetch(`${url}/items/${item}/buy`, { method: 'POST' });
      await waitUntil(async () => (await readTokens(item)) !== tokens);
      await sleep(PAUSE_DELAY_MS);
      shop.kill('SIGSTOP');
      return () => (shop.kill('SIGCONT'), response.then(({ status }) => status));
    };
    return { start, stop: () => shop.stop().then(() => stopAll([postgres])) };
  };
  return { env: { DATABASE_URL: postgres.url, LOCK_TTL: String(TTL_MS) }, startSlowShop };
}
