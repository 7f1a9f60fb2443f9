import { sendRequest } from './send-request.js';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { findProgram } from './programs.js';
import { RedisServer } from './redis-server.js';

/** Starts Kvrocks, which speaks Redis's protocol and keeps its data in RocksDB. */
export async function startKvrocks(): Promise<RedisServer> {
  const [program, dir, port] = [
    await findProgram('kvrocks', { conda: 'kvrocks' }),
    createTempDirectory('kvrocks'),
    await findFreePort(),
  ];
  const args = ['--bind', HOST, '--port', String(port), '--dir', dir, '--log-dir', 'stdout'];
  const isReady = async (): Promise<boolean> => (await sendRequest(port, 'PING\r\n')).startsWith('+PONG');
  return new RedisServer({ program, args, dir, port, isReady }).restart();
}
