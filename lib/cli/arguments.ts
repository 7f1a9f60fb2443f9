import { parseArgs } from 'node:util';
import { LockUsageError } from '../errors.js';
import { isStoreUrl, SCHEMES, type StoreOptions } from './stores.js';

const URL_VARIABLE = 'NESTJS_LOCKED_URL';

export const HELP = `Shows and frees the locks of nestjs-locked.

Usage:
  nestjs-locked list    [url] [start of key]   the held keys, with their holders
  nestjs-locked inspect [url] <key>            who holds a key, and how many wait
  nestjs-locked release [url] <key> <owner>    takes a key from an owner that inspect shows

Without a URL it reads $${URL_VARIABLE}, which keeps a password out of the shell's history.
A URL starts with ${SCHEMES}.
For Redlock, join the URLs of all its masters with commas. Put -- before a key that starts with a dash.

Options:
  --url-env <name>      read the URL from this environment variable instead
  --prefix <text>       the "prefix" of the app's LockModule, if it sets one
  --json                print JSON instead of a table
  --cluster             the Redis URL names a node of a Cluster
  --schema <name>       the store's option of that name, for PostgreSQL
  --table <name>        the same, for MySQL
  --collection <name>   the same, for MongoDB
  -h, --help            print this

Exit codes: 0 done, 1 that owner did not hold the key, 2 wrong usage, 3 the store failed.`;

const OPTIONS = {
  'url-env': { type: 'string' },
  prefix: { type: 'string' },
  json: { type: 'boolean' },
  cluster: { type: 'boolean' },
  schema: { type: 'string' },
  table: { type: 'string' },
  collection: { type: 'string' },
  help: { type: 'boolean', short: 'h' },
} as const;

/** How many operands may follow the URL. */
const COMMANDS = {
  list: { minCount: 0, maxCount: 1, usage: 'list [url] [start of key]' },
  inspect: { minCount: 1, maxCount: 1, usage: 'inspect [url] <key>' },
  release: { minCount: 2, maxCount: 2, usage: 'release [url] <key> <owner>' },
};

export type CommandName = keyof typeof COMMANDS;

/** What the operator asks for. */
export interface Invocation {
  readonly command: CommandName;
  readonly operands: string[];
  readonly url: string;
  readonly storeOptions: StoreOptions;
  readonly prefix: string | undefined;
  readonly json: boolean;
}

/** Reads the command line. No message repeats an argument, since a URL in the wrong place still holds its password. */
export function parseInvocation(args: string[], env: NodeJS.ProcessEnv): Invocation | 'help' {
  const { values, positionals } = parse(args);
  const { help, json = false, prefix, 'url-env': variable, ...storeOptions } = values;
  if (help) return 'help';

  const [name, ...operands] = positionals;
  if (!Object.hasOwn(COMMANDS, name)) throw createUsageError('The command must be list, inspect or release.');
  const command = name as CommandName;
  const { minCount, maxCount, usage } = COMMANDS[command];

  const urlIsGiven = variable === undefined && (operands.length > maxCount || isStoreUrl(operands[0] ?? ''));
  const url = urlIsGiven ? operands.shift() : env[variable ?? URL_VARIABLE];
  if (operands.length < minCount || operands.length > maxCount)
    throw createUsageError(`Usage: nestjs-locked ${usage}.`);
  if (url?.trim()) return { command, operands, url: url.trim(), storeOptions, prefix, json };
  if (variable !== undefined) throw createUsageError('The environment variable that --url-env names is not set.');
  throw createUsageError(`Give a URL that starts with ${SCHEMES}, as an argument or in $${URL_VARIABLE}.`);
}

function parse(args: string[]): ReturnType<typeof parseArgs<{ options: typeof OPTIONS; allowPositionals: true }>> {
  try {
    return parseArgs({ args, options: OPTIONS, allowPositionals: true });
  } catch (error) {
    const isUnknown = (error as NodeJS.ErrnoException).code === 'ERR_PARSE_ARGS_UNKNOWN_OPTION';
    const known = Object.keys(OPTIONS).map((option) => `--${option}`);
    throw createUsageError(
      isUnknown ? `The options are ${known.join(', ')}.` : `${(error as Error).message.split('\n')[0]}.`,
    );
  }
}

function createUsageError(message: string): LockUsageError {
  return new LockUsageError(`${message} See --help.`);
}
