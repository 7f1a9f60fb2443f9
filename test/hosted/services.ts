import { type EmulationOptions, startRedisProxy } from '../../tools/servers/redis-proxy.js';
import { type RedisServer, startOneNodeCluster, startRedis } from '../../tools/servers/redis.js';
import { startAll, stopAll } from '../../tools/servers/server-process.js';
import { startTwemproxy } from '../../tools/servers/twemproxy.js';

/** A hosted service. Apps use only its `url`. */
export interface Service {
  url: string;
  servers: RedisServer[];
  stop(): Promise<void>;
}

const formatUnknownCommand = (name: string) => `ERR unknown command '${name}'`;
const formatLuaSet = (names: string) => `({ ${names.replace(/\w+/g, '$& = true,')} })`;

/** Envoy's Redis filter passes on the commands that have a key, and routes a script by its first. */
const FIRST_KEY: EmulationOptions = {
  refuse([name, , keyCount]) {
    if (name.startsWith('EVAL')) return Number(keyCount) > 0 ? undefined : 'ERR wrong number of arguments';
    return /^(PING|GET|SET|DEL|EXISTS|TYPE|PTTL|PEXPIRE|[HZ][A-Z]+)$/.test(name) && name !== 'HELLO'
      ? undefined
      : formatUnknownCommand(name);
  },
};

/** ElastiCache Serverless. A script can publish only to a channel of its own slot, so here it cannot at all. */
const SERVERLESS: EmulationOptions = {
  refuse([name, subcommand = '', keyCount]) {
    if (name.startsWith('EVAL') && keyCount === '0') return 'ERR Lua scripts without any input keys are not supported.';
    const isRestricted = name === 'CLIENT' ? /^(id|info|kill|list)$/i.test(subcommand) : false;
    return isRestricted || /^(WAIT|KEYS|PSUBSCRIBE|CONFIG|OBJECT|MEMORY)$/.test(name)
      ? formatUnknownCommand(name)
      : undefined;
  },
  inScripts: `
    if name == 'TIME' then return { err = 'ERR This Redis command is not allowed from script' } end
    if name == 'PUBLISH' then
      return { err = 'ERR Script attempted to access keys that do not hash to the same slot' }
    end
    return run(args)`,
};

/** What came with Redis 6.2 or later, of the commands for strings, hashes, sorted sets and expiry. */
const NEWER_COMMANDS = `COPY GETDEL GETEX HRANDFIELD PEXPIRETIME EXPIRETIME ZMSCORE ZRANDMEMBER ZRANGESTORE ZDIFF ZINTER
  ZUNION ZMPOP SMISMEMBER LMOVE LMPOP SPUBLISH SSUBSCRIBE FCALL EVAL_RO EVALSHA_RO HPEXPIRE`;
const NEWER_OPTIONS = {
  SET: 'GET EXAT PXAT',
  ZADD: 'GT LT',
  ZRANGE: 'BYSCORE BYLEX REV LIMIT',
  PEXPIRE: 'NX XX GT LT',
  PEXPIREAT: 'NX XX GT LT',
};

/** There is no package of Redis 6.0, which Azure Cache runs. */
const REDIS_6_0: EmulationOptions = {
  refuse: ([name]) => (NEWER_COMMANDS.split(/\s+/).includes(name) ? formatUnknownCommand(name) : undefined),
  inScripts: `
    if ${formatLuaSet(NEWER_COMMANDS)}[name] then return { err = 'ERR Unknown Redis command called from Lua script' } end
    local newer = ({ ${Object.entries(NEWER_OPTIONS).map(([name, options]) => `${name} = ${formatLuaSet(options)}`)} })[name]
    for index = 3, newer and #args or 0 do
      if newer[string.upper(args[index])] then return { err = 'ERR syntax error' } end
    end
    return run(args)`,
};

/** In a script, Dragonfly returns a score as a number, where Redis returns a string. */
const DRAGONFLY: EmulationOptions = {
  inScripts: `
    local reply = run(args)
    return name == 'ZSCORE' and type(reply) == 'string' and tonumber(reply) or reply`,
};

async function startBehindProxy(
  starting: Promise<RedisServer>[],
  startProxy: (servers: RedisServer[]) => Promise<{ url: string; stop(): Promise<void> }>,
): Promise<Service> {
  const servers = await startAll(starting);
  const proxy = await startProxy(servers);
  return { url: proxy.url, servers, stop: () => stopAll([proxy, ...servers]) };
}

const createProxyStarter = (imitation: EmulationOptions) => (servers: RedisServer[]) =>
  startRedisProxy(servers, imitation);
const createDirectService = (server: RedisServer, url = server.url): Service => ({
  url,
  servers: [server],
  stop: () => server.stop(),
});

export const SERVICES = {
  twemproxy: () => startBehindProxy([startRedis(), startRedis()], startTwemproxy),
  'a proxy that routes by the first key': () =>
    startBehindProxy([startRedis(), startRedis()], createProxyStarter(FIRST_KEY)),
  'one address that checks slots': async () => createDirectService(await startOneNodeCluster()),
  'a user without TIME': async () => {
    const server = await startRedis();
    await server.client.call('ACL', 'SETUSER', 'app', 'on', '>secret', '~*', '&*', '+@all', '-time');
    return createDirectService(server, server.url.replace('//', '//app:secret@'));
  },
  'an imitation of ElastiCache Serverless': () =>
    startBehindProxy([startOneNodeCluster()], createProxyStarter(SERVERLESS)),
  'an imitation of Redis 6.0': () => startBehindProxy([startRedis()], createProxyStarter(REDIS_6_0)),
  'an imitation of Dragonfly': () => startBehindProxy([startRedis()], createProxyStarter(DRAGONFLY)),
} satisfies Record<string, () => Promise<Service>>;
