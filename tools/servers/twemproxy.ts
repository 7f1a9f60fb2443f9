import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sendRequest } from './send-request.js';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { findProgram, type Program } from './programs.js';
import { ServerProcess } from './server-process.js';

export class Twemproxy extends ServerProcess {
  readonly url = `redis://${HOST}:${this.port}`;
}

export function findTwemproxy(): Promise<Program> {
  return findProgram('nutcracker', { debian: 'nutcracker', brew: 'nutcracker' });
}

/** Starts twemproxy in front of Redis servers. Without `hashTags` it shards by the whole key, as it does by default. */
export async function startTwemproxy(shards: { port: number }[], { hashTags = false } = {}): Promise<Twemproxy> {
  const [program, port, statsPort] = await Promise.all([findTwemproxy(), findFreePort(), findFreePort()]);
  const dir = createTempDirectory('twemproxy');
  const file = join(dir, 'pools.yml');
  const pool = [
    `listen: ${HOST}:${port}`,
    'redis: true',
    ...(hashTags ? ['hash_tag: "{}"'] : []),
    'servers:',
    ...shards.map((shard, index) => `  - ${HOST}:${shard.port}:1 shard${index}`),
  ];
  await writeFile(file, ['locks:', ...pool.map((line) => `  ${line}`), ''].join('\n'));
  const args = ['-c', file, '-a', HOST, '-s', String(statsPort), '-o', join(dir, 'log'), '-p', join(dir, 'pid')];
  const isReady = async (): Promise<boolean> => (await sendRequest(statsPort, '')).includes('nutcracker');
  return new Twemproxy({ program, args, dir, port, isReady }).restart();
}
