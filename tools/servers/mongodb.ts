import { type Document, MongoClient } from 'mongodb';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { findProgram, type Program } from './programs.js';
import { ServerProcess, startAll, stopAll } from './server-process.js';
import { waitUntil } from './wait-until.js';

const REPLICA_SET_NAME = 'locks';

/** Elections take a second or two, not ten. */
const FAST_ELECTION_SETTINGS = {
  electionTimeoutMillis: 1_500,
  heartbeatIntervalMillis: 300,
  catchUpTimeoutMillis: 1_000,
};

/** One `mongod`, without authentication. */
export class MongoServer extends ServerProcess {
  readonly host = HOST;
  /** Reaches this server alone, and its database `test`. */
  readonly url = buildUrl(this.port);

  /** Runs an `admin` command on a connection of its own. */
  command(command: Document): Promise<Document> {
    return runCommand(this.port, command);
  }

  async isPrimary(): Promise<boolean> {
    return this.running && (await this.command({ hello: 1 }).catch(() => undefined))?.isWritablePrimary === true;
  }
}

export class MongoReplicaSet {
  /** Names every member, and the database `test`. */
  readonly url: string;

  constructor(readonly servers: MongoServer[]) {
    this.url = `mongodb://${servers.map(({ port }) => `${HOST}:${port}`).join(',')}/test?replicaSet=${REPLICA_SET_NAME}`;
  }

  /** The primary, once there is one. */
  primary(): Promise<MongoServer> {
    const requirePrimary = async (server: MongoServer): Promise<MongoServer> =>
      (await server.isPrimary())
        ? server
        : Promise.reject(new Error(`The server on port ${server.port} is not the primary.`));
    return waitUntil(() => Promise.any(this.servers.map(requirePrimary)), 50_000);
  }

  stop(): Promise<void> {
    return stopAll(this.servers);
  }
}

export function findMongo(): Promise<Program> {
  return findProgram('mongod', { conda: 'mongodb=8.0', brew: 'mongodb/brew/mongodb-community' });
}

/** Starts a server that belongs to no replica set, unless `args` say so. */
export async function startMongo({ args = [] }: { args?: string[] } = {}): Promise<MongoServer> {
  const [program, dir, port] = [await findMongo(), createTempDirectory('mongodb'), await findFreePort()];
  const listen = ['--port', String(port), '--bind_ip', HOST, '--nounixsocket', '--quiet'];
  const lowMemoryArguments = [
    '--wiredTigerCacheSizeGB',
    '0.25',
    '--setParameter',
    'diagnosticDataCollectionEnabled=false',
  ];
  const isReady = (): Promise<unknown> => runCommand(port, { ping: 1 });
  return new MongoServer({
    program,
    args: ['--dbpath', dir, ...listen, ...lowMemoryArguments, ...args],
    dir,
    port,
    isReady,
  }).restart();
}

/** Starts a replica set with `settings` in its configuration, and waits until a write has reached all members. */
export async function startMongoReplicaSet({
  members = 1,
  args = [],
  settings,
}: { members?: number; args?: string[]; settings?: Document } = {}): Promise<MongoReplicaSet> {
  const start = (): Promise<MongoServer> =>
    startMongo({ args: ['--replSet', REPLICA_SET_NAME, '--oplogSize', '100', ...args] });
  const set = new MongoReplicaSet(await startAll(Array.from({ length: members }, start)));
  try {
    const hosts = set.servers.map(({ port }, _id) => ({ _id, host: `${HOST}:${port}` }));
    const config = { _id: REPLICA_SET_NAME, members: hosts, settings: { ...FAST_ELECTION_SETTINGS, ...settings } };
    await set.servers[0].command({ replSetInitiate: config });
    const write = { insert: 'ready', documents: [{}], writeConcern: { w: members, wtimeout: 5_000 } };
    await waitUntil(async () => (await set.primary()).command(write), 50_000);
    return set;
  } catch (error) {
    await set.stop();
    throw error;
  }
}

function buildUrl(port: number): string {
  return `mongodb://${HOST}:${port}/test?directConnection=true`;
}

async function runCommand(port: number, command: Document): Promise<Document> {
  const client = new MongoClient(buildUrl(port), { serverSelectionTimeoutMS: 1_000, socketTimeoutMS: 30_000 });
  try {
    return await client.db('admin').command(command);
  } finally {
    await client.close();
  }
}
