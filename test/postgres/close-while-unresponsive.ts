// Closes connections that are idle, busy and still connecting, on a link that has gone silent. It must then exit.
import { once } from 'node:events';
import { createConnection, createServer, type AddressInfo, type Socket } from 'node:net';
import { HOST } from '../../tools/servers/ports.js';
import { connect, waitUntilListening } from './clients.js';

// The shared proxy would keep this process alive, or end the silence when it stops.
const sockets: Socket[] = [];
let silent = false;
const relay = createServer({ allowHalfOpen: true }, (client) => {
  sockets.push(client.unref());
  if (silent) return;
  const server = createConnection(Number(process.argv[2]), HOST).unref();
  sockets.push(server);
  client.pipe(server).pipe(client);
}).unref();
await once(relay.listen(0, HOST), 'listening');

const url = `postgres://postgres@${HOST}:${(relay.address() as AddressInfo).port}/postgres`;
const open = () => connect(url, { storeTimeout: 600_000 });
const [idle, busy] = await Promise.all([waitUntilListening(open()), waitUntilListening(open())]);
silent = true;
for (const socket of sockets) socket.unpipe().pause();
const connecting = open();

const calls = Promise.allSettled([busy.holdKey(), connecting.holdKey()]);
await Promise.all([idle.dispose(), busy.dispose(), connecting.dispose()]);
console.log((await calls).map(({ status }) => status).join(' '));
