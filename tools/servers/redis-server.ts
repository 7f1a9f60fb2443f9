import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { sendRequest } from './send-request.js';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { findProgram, type Program } from './programs.js';
import { type LaunchOptions, ServerProcess } from './server-process.js';
import { waitUntil } from './wait-until.js';

export interface RedisServerOptions {
  /** Further command-line arguments, such as `['--appendonly', 'yes']`. */
  args?: string[];
  port?: number;
  /** Lines of its configuration file. */
  config?: string[];
}

export class RedisServer extends ServerProcess {
  readonly host = HOST;
  readonly url = `redis://${HOST}:${this.port}`;
  /** A client for inspecting and modifying the server. It connects on first use, and again after a restart. */
  readonly client: Redis;

  constructor(launchOptions: LaunchOptions) {
    super(launchOptions);
    const password = launchOptions.args.find((_, index) => launchOptions.args[index - 1] === '--requirepass');
    this.client = new Redis(this.port, HOST, { password, protocol: 2, lazyConnect: true, retryStrategy: () => 20 });
    this.client.on('error', () => {}); // Tests kill servers on purpose.
  }

  /** A field of `INFO`. */
  async info(field: string): Promise<string | undefined> {
    return new RegExp(`^${field}:(.*?)\r?$`, 'm').exec(await this.client.info())?.[1];
  }

  override async stop(): Promise<void> {
    this.client.disconnect();
    await super.stop();
  }
}

/** The `REDIS_SERVER` variable, or else a `redis-server` found or installed. */
export async function findRedis(): Promise<Program> {
  const path = process.env.REDIS_SERVER;
  return path
    ? { path }
    : findProgram('redis-server', { debian: 'redis-server', conda: 'redis-server', brew: 'redis' });
}

/** Starts a Redis that keeps nothing on disk unless `args` say so: a restart loses its data. */
export async function startRedis({ args = [], port, config = [] }: RedisServerOptions = {}): Promise<RedisServer> {
  const program = await findRedis();
  const chosenPort = port ?? (await findFreePort());
  const dir = createTempDirectory('redis');
  const file = join(dir, 'redis.conf');
  const defaults = args.includes('--sentinel') ? [] : ['save ""', 'repl-diskless-sync-delay 0'];
  await writeFile(file, [`port ${chosenPort}`, `bind ${HOST}`, ...defaults, ...config, ''].join('\n'));
  const isReady = async (): Promise<boolean> => /^(\+PONG|-NOAUTH)/.test(await sendRequest(chosenPort, 'PING\r\n'));
  return new RedisServer({ program, args: [file, ...args], dir, port: chosenPort, isReady }).restart();
}

/** Starts a replica, and waits until it acknowledges the primary's writes. */
export async function startReplica(primary: RedisServer, options: RedisServerOptions = {}): Promise<RedisServer> {
  const config = [`replicaof ${HOST} ${primary.port}`, ...(options.config ?? [])];
  const replica = await startRedis({ ...options, config });
  await waitUntilReplicating(primary, replica);
  return replica;
}

/** "Online" comes up to a second before the stream of writes does, so this waits for a write, which empties both. */
export async function waitUntilReplicating(primary: RedisServer, replica: RedisServer): Promise<void> {
  await waitUntil(async () => (await primary.client.info('replication')).includes(`port=${replica.port},state=online`));
  await waitUntil(async () => (await replica.client.info('replication')).includes('master_link_status:up'));
  const getReplicationOffset = async ({ client }: RedisServer): Promise<string> =>
    /master_repl_offset:(\d+)/.exec(await client.info('replication'))![1];
  await primary.client.flushall(); // Every version replicates it, and on a cluster it needs no slot.
  const primaryOffset = Number(await getReplicationOffset(primary));
  await waitUntil(async () => Number(await getReplicationOffset(replica)) >= primaryOffset);
}
