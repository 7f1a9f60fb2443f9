// Once its input ends, the network is silent. It then closes connections that are idle, busy and new, and must exit.
import { once } from 'node:events';
import { MongoLockStore } from 'nestjs-locked/mongodb';
import { MySqlLockStore } from 'nestjs-locked/mysql';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';

const url = process.argv[2];
const open = () =>
  new DirectClient(url.startsWith('mysql') ? new MySqlLockStore(url) : new MongoLockStore(url), 'exit:', 2_000);
const [idle, busy, connecting] = [open(), open(), open()];
for (const directClient of [idle, busy])
  while (!(await directClient.tryAcquire(directClient.createClaim(`${Math.random()}`)).catch(() => false)));
console.log('connected');
await once(process.stdin.resume(), 'end');

for (const directClient of [busy, connecting]) directClient.acquire(directClient.createClaim('key')).catch(() => {});
await new Promise(setImmediate);
await Promise.all([idle, busy, connecting].map((directClient) => directClient.dispose()));
console.log('closed');
