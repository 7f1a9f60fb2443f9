import { LockUsageError } from '../../errors.js';
import { ANY_VALUE_RULE, validateOptions, createIntegerRule, type OptionRules } from '../../util/option-rules.js';

/** The second argument of `new ZooKeeperLockStore()`. */
export interface ZooKeeperLockStoreOptions {
  /**
   * The ms for which a crashed process keeps its locks. The server may grant another length, by default between 2 and
   * 20 of its ticks. A lease lasts its `ttl` or half of the granted length, whichever is shorter. Default 30,000.
   */
  sessionTimeout?: number;
  /** Digest authentication. Only this user may read or change the nodes that the store creates. */
  auth?: { username: string; password: string };
}

/** Where one member of the ensemble listens. */
export interface Server {
  readonly host: string;
  readonly port: number;
}

/** The constructor's arguments, checked. */
export interface Settings {
  readonly servers: readonly Server[];
  /** Empty, or a path without a final slash. */
  readonly chroot: string;
  readonly sessionTimeout: number;
  /** `username:password`. */
  readonly digest: string | undefined;
}

const RULES: OptionRules = new Map([
  ['sessionTimeout', createIntegerRule(1)],
  ['auth', ANY_VALUE_RULE],
]);

const SERVER = /^(?:(?<name>[\w.-]+)|\[(?<ipv6>[\da-f:.]+)\])(?::(?<port>\d+))?$/i;
/** Segments other than `.` and `..`, in the characters that ZooKeeper allows. */
const CHROOT = /^(?:\/(?!\.\.?(?:\/|$))[ -.0-~\u00a0-\ud7ff\uf900-\uffef]+)*$/;

/** Checks the constructor's arguments. No message quotes the connect string or `auth`, which may hold a password. */
export function parseSettings(connectString: string, options: ZooKeeperLockStoreOptions): Settings {
  assertValid(
    typeof connectString === 'string',
    "the first argument must be a string such as 'zk1:2181,zk2:2181/shop'",
  );
  assertValid(!connectString.includes('://'), "the connect string takes no scheme: write 'host:port,host:port/chroot'");
  validateOptions(options, RULES, 'ZooKeeperLockStore');
  const { sessionTimeout = 30_000, auth } = options;

  const address = connectString.trim().replace(/\/$/, '');
  const [hosts] = address.split('/');
  const chroot = address.slice(hosts.length);
  assertValid(CHROOT.test(chroot), "the chroot must be a ZooKeeper path such as '/apps/shop', after the last server");

  const digest = auth === undefined ? undefined : parseAuth(auth);
  return { servers: hosts.split(',').map(parseServer), chroot, sessionTimeout, digest };
}

function parseServer(text: string, index: number): Server {
  const { name, ipv6, port = '2181' } = SERVER.exec(text.trim())?.groups ?? {};
  const server = { host: name ?? ipv6, port: Number(port) };
  assertValid(
    server.host !== undefined && server.port > 0 && server.port < 2 ** 16,
    `server ${index + 1} of the connect string must be host, host:port or [IPv6]:port; credentials go in the auth option`,
  );
  return server;
}

function parseAuth(auth: ZooKeeperLockStoreOptions['auth']): string {
  const { username, password } = auth ?? {};
  assertValid(typeof username === 'string' && /^[^:]+$/.test(username), 'auth.username must be text without a colon');
  assertValid(typeof password === 'string' && password !== '', 'auth.password must be a non-empty string');
  return `${username}:${password}`;
}

function assertValid(condition: boolean, problem: string): void {
  if (!condition) throw new LockUsageError(`ZooKeeperLockStore: ${problem}.`);
}
