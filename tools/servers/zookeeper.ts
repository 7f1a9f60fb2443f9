import { writeFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { sendRequest } from './send-request.js';
import { createTempDirectory } from './cleanup.js';
import { findFreePort, HOST } from './ports.js';
import { findProgram, type Program } from './programs.js';
import { ServerProcess, startAll, stopAll } from './server-process.js';
import { waitUntil } from './wait-until.js';

const JARS = ['zookeeper', 'zookeeper-jute', 'slf4j-api', 'slf4j-simple', 'metrics-core', 'snappy-java', 'commons-io'];
const LOW_MEMORY_JVM_ARGUMENTS = ['-Xmx256m', '-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1', '-XX:-UsePerfData'];
const MAIN_CLASS = 'org.apache.zookeeper.server.quorum.QuorumPeerMain';

/** Sessions may last from 400 ms to a minute. `forceSync` matters only if the machine dies. */
const DEFAULTS = {
  tickTime: 200,
  initLimit: 100,
  syncLimit: 15,
  maxSessionTimeout: 60_000,
  maxClientCnxns: 0,
  forceSync: 'no',
  preAllocSize: 1_024,
  clientPortAddress: HOST,
  'admin.enableServer': false,
  '4lw.commands.whitelist': '*',
};

export interface ZooKeeperOptions {
  /** Entries of `zoo.cfg`. */
  settings?: Record<string, string | number | boolean>;
  /** Further JVM arguments, such as `-Dznode.container.checkIntervalMs=100`. */
  jvmArgs?: string[];
}

export class ZooKeeperServer extends ServerProcess {
  readonly host = HOST;
  readonly connectString = `${HOST}:${this.port}`;

  /** Sends a four-letter command, such as `mntr` or `dump`. */
  command(word: string): Promise<string> {
    return sendRequest(this.port, word);
  }

  /** `standalone`, `leader` or `follower`; `undefined` while it serves no clients. */
  async mode(): Promise<string | undefined> {
    return /^Mode: (\w+)/m.exec(await this.command('srvr').catch(() => ''))?.[1];
  }
}

export class Ensemble {
  readonly connectString: string;

  constructor(readonly servers: ZooKeeperServer[]) {
    this.connectString = servers.map((server) => server.connectString).join(',');
  }

  /** The leader, once there is one. */
  leader(): Promise<ZooKeeperServer> {
    return waitUntil(async () => {
      const modes = await Promise.all(this.servers.map((server) => server.mode()));
      return this.servers[modes.indexOf('leader')];
    }, 50_000);
  }

  /** Waits until every running server serves clients. */
  async waitUntilServing(): Promise<void> {
    for (const server of this.servers) await waitUntil(async () => !server.running || (await server.mode()), 50_000);
  }

  stop(): Promise<void> {
    return stopAll(this.servers);
  }
}

export async function findZooKeeper(): Promise<{ java: Program; classPath: string }> {
  const [java, jar] = await Promise.all([
    findProgram('java', { debian: 'default-jre-headless', conda: 'openjdk', brew: 'openjdk' }),
    findProgram('zookeeper.jar', { debian: 'libzookeeper-java' }),
  ]);
  // Dependencies that the machine already had were not unpacked beside it.
  const jars = [dirname(jar.path), '/usr/share/java'].flatMap((dir) => JARS.map((name) => join(dir, `${name}.jar`)));
  return { java, classPath: jars.join(delimiter) };
}

/** Starts one server. Its data survives `kill` and `restart`. */
export function startZooKeeper(options: ZooKeeperOptions = {}): Promise<ZooKeeperServer> {
  return startServer(options, 1, 'Mode: standalone');
}

/** Starts an ensemble. A member's `restart` resolves when it listens, as there may be no quorum to join. */
export async function startEnsemble(size = 3, options: ZooKeeperOptions = {}): Promise<Ensemble> {
  const ids = Array.from({ length: size }, (_, index) => index + 1);
  const settings = { ...options.settings };
  for (const id of ids) settings[`server.${id}`] = `${HOST}:${await findFreePort()}:${await findFreePort()}`;
  const ensemble = new Ensemble(await startAll(ids.map((id) => startServer({ ...options, settings }, id, 'Zoo'))));
  await ensemble.waitUntilServing();
  return ensemble;
}

async function startServer(
  { settings, jvmArgs = [] }: ZooKeeperOptions,
  id: number,
  readyText: string,
): Promise<ZooKeeperServer> {
  const { java, classPath } = await findZooKeeper();
  const port = await findFreePort();
  const dir = createTempDirectory('zookeeper');
  const entries = Object.entries({ ...DEFAULTS, dataDir: dir, clientPort: port, ...settings });
  await writeFile(join(dir, 'zoo.cfg'), entries.map(([name, value]) => `${name}=${value}\n`).join(''));
  await writeFile(join(dir, 'myid'), `${id}\n`);
  const loggingArguments = ['-Dorg.slf4j.simpleLogger.defaultLogLevel=warn', '-Dzookeeper.jmx.log4j.disable=true'];
  const args = [
    ...LOW_MEMORY_JVM_ARGUMENTS,
    ...loggingArguments,
    ...jvmArgs,
    '-cp',
    classPath,
    MAIN_CLASS,
    join(dir, 'zoo.cfg'),
  ];
  const isReady = async (): Promise<boolean> =>
    (await sendRequest(port, 'srvr')).toLowerCase().includes(readyText.toLowerCase());
  return new ZooKeeperServer({ program: java, args, dir, port, isReady }).restart();
}
