/** Opens the store at each address, closes it in every state and manner, and prints the timers and sockets left. */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { connect } from './connect.js';

async function openAndClose(address: string, abandoned: boolean, atOnce: boolean) {
  const client = connect(address, { storeTimeout: 50_000 });
  const [held, released] = ['held', 'released'].map((key) =>
    client.createClaim(`${client.clientId}${key}`, { minHoldMs: 50_000 }),
  );
  const work = Promise.allSettled([client.acquire(held), client.acquire(released), client.release(released)]);
  if (!atOnce) await sleep(400);
  await client.connection.close(abandoned);
  await work;
}

const both = [false, true];
const addresses = process.argv.slice(2);
await Promise.all(
  addresses.flatMap((address) => both.flatMap((abandoned) => both.map((now) => openAndClose(address, abandoned, now)))),
);
await nextTurn();
await nextTurn();
console.log(JSON.stringify(process.getActiveResourcesInfo().filter((kind) => /Timeout|TCP/.test(kind))));
