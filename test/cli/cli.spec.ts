import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { Cluster } from 'ioredis';
import { type LockModuleOptions, RedlockStore } from 'nestjs-locked';
import { MongoLockStore } from 'nestjs-locked/mongodb';
import { MySqlLockStore } from 'nestjs-locked/mysql';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { startMongo } from '../../tools/servers/mongodb.js';
import { startMariaDb } from '../../tools/servers/mysql.js';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { type RedisServer, startCluster, startRedis } from '../../tools/servers/redis.js';
import { startZooKeeper } from '../../tools/servers/zookeeper.js';
import { isHeld, waitForWaiters } from '../support/apps.js';
import { bundleProgram } from '../support/bundle.js';
import { type Scenario, scenario } from '../support/scenario.js';

const PASSWORD = 'hunter/2';
const ENCODED = encodeURIComponent(PASSWORD);

let program: string;
let redis: RedisServer;
let url: string;

beforeAll(async () => {
  const { bin } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
  const source = new URL(bin['nestjs-locked'].replace(/^dist\/(.*)\.js$/, '../../lib/$1.ts'), import.meta.url);
  [program, redis] = await Promise.all([bundleProgram(source), startRedis({ args: ['--requirepass', PASSWORD] })]);
  url = `redis://:${ENCODED}@${HOST}:${redis.port}`;
});
afterAll(() => redis.stop());

/** Runs the command as a process. Whatever it does, it must show no password. */
async function cli(args: string[], env: Record<string, string> = {}) {
  const result = await new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(process.execPath, [program, ...args], { env, timeout: 40_000 }, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });
  expect(result.stdout + result.stderr).not.toContain('hunter');
  return result;
}

type Site = { url: string; flags?: string[]; options: LockModuleOptions };

const SITES: Record<string, (test: Scenario) => Promise<Site>> = {
  async ZooKeeper(test) {
    const address = `${test.use(await startZooKeeper()).connectString}/shop`;
    const store = new ZooKeeperLockStore(address, { auth: { username: 'shop', password: PASSWORD } });
    return { url: `zookeeper://shop:${ENCODED}@${address}`, options: { store } };
  },
  Redis: async () => ({ url, options: { redis: url } }),
  async 'Redis Cluster'(test) {
    const [{ port, url }] = test.use(await startCluster()).nodes;
    const client = test.use(new Cluster([{ host: HOST, port }], { lazyConnect: true }));
    return { url, flags: ['--cluster'], options: { redis: client } };
  },
  async Redlock(test) {
    const urls = await Promise.all([1, 2, 3].map(async () => test.use(await startRedis()).url));
    return { url: urls.join(), options: { store: new RedlockStore(urls) } };
  },
  async PostgreSQL(test) {
    const { url } = test.use(await startPostgres());
    return { url, flags: ['--schema', 'own'], options: { store: new PostgresLockStore(url, { schema: 'own' }) } };
  },
  async MariaDB(test) {
    const { url } = test.use(await startMariaDb());
    expect(await cli(['list', url])).toMatchObject({ code: 2, stderr: expect.stringContaining('missing') });
    return { url, flags: ['--table', 'own'], options: { store: new MySqlLockStore(url, { table: 'own' }) } };
  },
  async MongoDB(test) {
    const { url } = test.use(await startMongo());
    return { url, flags: ['--collection=own'], options: { store: new MongoLockStore(url, { collection: 'own' }) } };
  },
};

for (const [name, start] of Object.entries(SITES)) {
  scenario(`lists and releases a lock on ${name}`, async (test) => {
    const { url, flags = [], options } = await start(test);
    const locks = await test.app(options);
    await locks.acquire(['order:1', 'order:2', 'other']);

    const listed = JSON.parse((await cli(['list', url, 'order:', '--json', ...flags])).stdout);
    const [{ owner }] = (await locks.inspect('order:1')).holders;
    expect(listed).toMatchObject([{ key: 'order:1', holders: [{ owner }], waiting: 0 }, { key: 'order:2' }]);

    const released = await cli(['release', 'order:1', owner, ...flags], { NESTJS_LOCKED_URL: `${url}\n` });
    expect(released).toEqual({ code: 0, stdout: 'Released.\n', stderr: '' });
    expect([await isHeld(locks, 'order:1'), await isHeld(locks, 'order:2')]).toEqual([false, true]);
  });
}

scenario('inspect shows the holder and the waiters under a prefix, and release needs the right owner', async (test) => {
  const { url } = test.use(await startMariaDb());
  const open = () => test.app({ store: new MySqlLockStore(url), prefix: 'shop:' });
  const [locks, other] = await Promise.all([open(), open()]);
  const lock = await locks.acquire('-key', { name: 'pay' });
  const waiting = other.withLock('-key', () => {}, { wait: Infinity });
  await waitForWaiters(locks, '-key');
  const [{ owner }] = (await locks.inspect('-key')).holders;

  const { code, stdout } = await cli(['inspect', '--url-env', 'URL', '--prefix', 'shop:', '--', '-key'], { URL: url });
  const seconds = expect.stringMatching(/^\d+\.\ds$/);
  const lines = stdout.trim().split('\n');
  expect([code, ...lines.map((line) => line.split(/ {2,}/))]).toEqual([
    0,
    ['KEY', 'OWNER', 'NAME', 'HELD FOR', 'EXPIRES IN', 'WAITING'],
    ['-key', owner, 'pay', seconds, seconds, '1'],
  ]);
  const unprefixed = await cli(['inspect', url, '--json', '--', '-key']);
  expect(JSON.parse(unprefixed.stdout)).toEqual({ key: '-key', holders: [], waiting: 0 });

  const refused = await cli(['release', url, '--prefix', 'shop:', '--json', '--', '-key', 'stranger']);
  expect([refused.code, JSON.parse(refused.stdout)]).toEqual([1, { released: false }]);
  await lock.release();
  await waiting;
});

scenario('control characters stay text, in the table and in JSON', async (test) => {
  const key = 'a\u001b[2J\r\n\0\u009b\u007f\u202e\u2028 é🔒';
  const locks = await test.app({ redis: url, prefix: 'odd:' });
  await locks.acquire(key, { name: '\u001b]0;title\u0007' });
  const [table, json] = await Promise.all([[], ['--json']].map((more) => cli(['list', url, '--prefix=odd:', ...more])));
  for (const { stdout } of [table, json]) expect(stdout).toMatch(/^[\n -~é🔒]+$/u);
  expect(table.stdout.split('\n')).toHaveLength(3);
  expect(JSON.parse(/^".*?"/m.exec(table.stdout)![0])).toBe(key);
  expect(JSON.parse(json.stdout)[0].key).toBe(key);
});

scenario('a store that is down, or refuses the password, gives exit code 3', async () => {
  const nowhere = `shop:${ENCODED}@${HOST}:${await findFreePort()}/shop`;
  const urls = [url.replace(ENCODED, 'hunter3'), ...['postgres', 'mysql', 'mongodb'].map((it) => `${it}://${nowhere}`)];
  for (const result of await Promise.all(urls.map((each) => cli(['list', each])))) {
    expect(result).toEqual({ code: 3, stdout: '', stderr: expect.stringContaining('The lock store failed') });
  }
});

scenario('--help needs no store, and wrong usage gives exit code 2', async () => {
  expect(await cli(['--help'])).toEqual({ code: 0, stdout: expect.stringContaining('Exit codes'), stderr: '' });
  const mistakes: [string[], string][] = [
    [[url], 'must be list, inspect or release'],
    [['list'], 'NESTJS_LOCKED_URL'],
    [['list', '--url-env', url], 'is not set'],
    [['list', `--${url}`], 'The options are'],
    [['release', url, 'key'], 'release [url] <key> <owner>'],
    [['inspect', url.replace('redis', 'http'), 'key'], 'must start with'],
    [['list', url, '--table', 'own'], 'another kind of store'],
    [['list', `mysql://shop:${PASSWORD}@${HOST}/shop`], 'Percent-encode'],
  ];
  for (const [args, advice] of mistakes) {
    expect(await cli(args)).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(advice) });
  }
});
