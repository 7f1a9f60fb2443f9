// Usage: [PORT=3000] npm start -- [--store redis|redlock|postgres|mysql|mongodb|zookeeper|memory]
import { parseArgs } from 'node:util';
import { assertUnused } from '../../tools/servers/ports.js';
import { runCommand, parsePositiveInteger } from './command.js';
import { startShops } from './shops.js';
import { chooseStore } from './stores.js';

await runCommand(async () => {
  const { values } = parseArgs({ options: { store: { type: 'string' } } });
  const port = parsePositiveInteger('PORT', process.env.PORT ?? '3000', 65_535);
  await assertUnused(port).catch((cause) => {
    throw new Error(`Cannot listen on port ${port}. Choose another: PORT=${port + 1} npm start`, { cause });
  });
  const store = await chooseStore(values.store);
  const [url] = (await startShops(store, [port])).urls;

  console.log(`The shop is open at ${url}, locking on ${store}. Ctrl-C closes it. Try:

  curl ${url}/items/hat/stock -d quantity=10
  curl ${url}/items/hat/buy -X POST
  curl ${url}/items/hat
  curl ${url}/orders/ORDER_ID -X PATCH -d status=paid
`);
});
