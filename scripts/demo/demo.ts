// Usage: npm run demo -- [--store redis|redlock|postgres|mysql|mongodb|zookeeper|memory] [--servers 20] [--restart-redis] [--pause-holder]
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { HttpStatus } from '@nestjs/common';
import type { Receipt } from '../../sample/stock/stock.service.js';
import { findFreePort } from '../../tools/servers/ports.js';
import type { ServerProcess } from '../../tools/servers/server-process.js';
import { runCommand, parsePositiveInteger } from './command.js';
import { type PausedSale, startFencedDatabase } from './pause-holder.js';
import { startShops } from './shops.js';
import { chooseStore } from './stores.js';
import { drawTimeline, type Sale } from './timeline.js';

const BUYER_COUNT = 20;
const INITIAL_STOCK = 10;
/** Half the duration of one sale. */
const HALF_SALE_DURATION_MS = 50;

async function post(url: string, body = {}): Promise<Response> {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) });
  if (response.ok || response.status === HttpStatus.GONE) return response;
  throw new Error(`POST ${url} answered ${response.status}: ${await response.text()}`);
}

/** Restarts the servers, without their data, while a buyer holds the lock. */
async function restartEmpty(servers: ServerProcess[]): Promise<void> {
  await sleep(HALF_SALE_DURATION_MS);
  await Promise.all(servers.map((server) => server.restart()));
  console.log('  Redis was killed in the middle of the sale, and came back empty.');
}

/** Stocks an item, sends all buyers at once, spread over the servers, and returns the number sold. */
async function runConcurrentPurchases(
  title: string,
  urls: string[],
  item: string,
  route: string,
  onHalfSold?: () => Promise<void>,
  pausedSale?: PausedSale,
): Promise<number> {
  console.log(`\n${title}: ${BUYER_COUNT} buyers, ${INITIAL_STOCK} ${item}`);
  await post(`${urls[0]}/items/${item}/stock`, { quantity: INITIAL_STOCK });
  const resume = await pausedSale?.start(item);
  if (resume)
    console.log(`  One more server has read a stock of ${INITIAL_STOCK} under the lock, and is paused past its ttl.`);
  const sales: Sale[] = [];
  const buy = async (_: unknown, buyer: number) => {
    const server = buyer % urls.length;
    const response = await post(`${urls[server]}/items/${item}/${route}`);
    if (!response.ok) return;
    const receipt = (await response.json()) as Receipt;
    if (sales.push({ ...receipt, server: server + 1 }) === INITIAL_STOCK / 2) await onHalfSold?.();
  };
  await Promise.all(Array.from({ length: BUYER_COUNT }, buy));
  if (resume) {
    const status = await resume();
    if (status !== Number(HttpStatus.INTERNAL_SERVER_ERROR)) throw new Error(`The paused holder answered ${status}.`);
    console.log(`  It woke up to write a stock of ${INITIAL_STOCK - 1}. The fence refused that with LockLostError.`);
  }

  const { stock } = (await (await fetch(`${urls[0]}/items/${item}`)).json()) as { stock: number };
  console.log(drawTimeline(sales));
  console.log(`  Sold ${sales.length}, turned away ${BUYER_COUNT - sales.length}. The database says ${stock} left.`);
  return sales.length;
}

await runCommand(async () => {
  const { values } = parseArgs({
    options: {
      store: { type: 'string' },
      servers: { type: 'string', default: '20' },
      'restart-redis': { type: 'boolean' },
      'pause-holder': { type: 'boolean' },
    },
  });
  const count = parsePositiveInteger('--servers', values.servers, BUYER_COUNT);
  const store = await chooseStore(values.store);
  const shouldRestart = values['restart-redis'];
  if (shouldRestart && store !== 'redis' && store !== 'redlock') {
    throw new Error('--restart-redis needs --store redis or redlock.');
  }

  if (values['pause-holder'] && store === 'memory') throw new Error('--pause-holder needs a store other than memory.');
  const fencedDatabase = values['pause-holder'] ? await startFencedDatabase() : undefined;

  console.log(
    `Starting ${count} ${store === 'memory' ? 'apps in one process' : 'server processes'}, locking on ${store}`,
  );
  const ports = await Promise.all(Array.from({ length: count }, () => findFreePort()));
  const shops = await startShops(store, ports, () => process.stdout.write('.'), fencedDatabase?.env);
  const pausedSale = await fencedDatabase?.startSlowShop(shops.env);
  console.log(' ready');

  const unlocked = await runConcurrentPurchases('Without the lock', shops.urls, 'mugs', 'buy-without-lock');
  const onHalfSold = shouldRestart ? (): Promise<void> => restartEmpty(shops.lockServers) : undefined;
  const locked = await runConcurrentPurchases(
    "With @Locked('stock:<itemId>')",
    shops.urls,
    'hats',
    'buy',
    onHalfSold,
    pausedSale,
  );
  await shops.stop();
  await pausedSale?.stop();

  console.log(
    `\nWithout the lock: sold ${unlocked} of ${INITIAL_STOCK}.\nWith the lock:    sold ${locked} of ${INITIAL_STOCK}.`,
  );
  if (locked !== INITIAL_STOCK) throw new Error(`The lock should have sold exactly ${INITIAL_STOCK}.`);
});
