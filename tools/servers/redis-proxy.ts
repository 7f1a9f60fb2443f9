import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { findFreePort, HOST } from './ports.js';
import { type Command, encode, readValues } from './resp.js';

/** How a proxy makes real servers differ from a plain Redis. */
export interface EmulationOptions {
  /** The error with which to answer a command, if it is refused. Its name is in upper case. */
  refuse?(command: Command): string | undefined;
  /**
   * The body of a Lua function through which every command of a script goes. It has the command's upper-case `name`,
   * the table `args` that starts with the name, and `run(args)`. It returns the reply, or `{ err = text }`.
   */
  inScripts?: string;
}

/** A proxy that understands Redis's protocol. With several shards, a command goes to the shard of its first key. */
export class RedisProxy {
  readonly url: string;
  private readonly listener = createServer({ noDelay: true }, (client) => this.accept(client));
  private readonly clients = new Set<Socket>();
  /** The sources of the scripts that it has seen, by their digests. */
  private readonly scripts = new Map<string, string>();

  constructor(
    readonly port: number,
    private readonly shards: { port: number }[],
    public imitation: EmulationOptions,
  ) {
    this.url = `redis://${HOST}:${port}`;
  }

  async listen(): Promise<this> {
    await once(this.listener.listen(this.port, HOST), 'listening');
    return this;
  }

  async stop(): Promise<void> {
    for (const client of this.clients) client.destroy();
    await new Promise((resolve) => this.listener.close(resolve));
  }

  private accept(client: Socket): void {
    let replies: Promise<unknown> = Promise.resolve();
    const sendReply = (reply: string | Promise<string>): void => {
      replies = Promise.all([reply, replies]).then(([bytes]) => client.write(bytes, 'latin1'));
    };
    const senders = this.shards.map(({ port }) => openShard(port, client, sendReply));
    this.clients.add(client);
    client.on('error', () => {}).on('close', () => this.clients.delete(client));
    readValues(client, (_bytes, [name, ...args]) => {
      const command = [name.toUpperCase(), ...args];
      const errorReply = this.imitation.refuse?.(command);
      if (errorReply) return sendReply(`-${errorReply}\r\n`);
      const firstKey = command[0].startsWith('EVAL') ? args[2] : args[0];
      sendReply(
        senders[Number.parseInt(sha1(firstKey ?? '').slice(0, 6), 16) % senders.length](
          this.rewriteScriptCommand(command),
        ),
      );
    });
  }

  private rewriteScriptCommand(command: Command): Command {
    const [name, script, ...rest] = command;
    const { inScripts } = this.imitation;
    if (name === 'EVAL') this.scripts.set(sha1(script), script);
    const source = name === 'EVAL' ? script : name === 'EVALSHA' && this.scripts.get(script);
    return inScripts && source ? ['EVAL', buildScriptPrologue(inScripts) + source, ...rest] : command;
  }
}

export async function startRedisProxy(
  shards: { port: number }[],
  imitation: EmulationOptions = {},
): Promise<RedisProxy> {
  return new RedisProxy(await findFreePort(), shards, imitation).listen();
}

/** Connects `client` to a shard, and returns the send function. Push messages go to `onMessage`. */
function openShard(
  port: number,
  client: Socket,
  onMessage: (bytes: string) => void,
): (command: Command) => Promise<string> {
  const server = connect({ port, host: HOST, noDelay: true });
  const replyResolvers: ((bytes: string) => void)[] = [];
  server.on('error', () => {}).on('close', () => client.destroy());
  client.on('close', () => server.destroy());
  readValues(server, (bytes) => (replyResolvers.shift() ?? onMessage)(bytes));
  return (command) => {
    server.write(encode(command), 'latin1');
    return new Promise((resolve) => replyResolvers.push(resolve));
  };
}

/** Hides a script's `redis` behind one whose commands go through `body`. It is one line, to keep the line numbers. */
function buildScriptPrologue(body: string): string {
  return `
    local redis = (function(real)
      local function run(args) return real.pcall(unpack(args)) end
      local function intercept(name, args) ${body} end
      local function try(name, ...) return intercept(string.upper(name), { name, ... }) end
      local function call(...)
        local reply = try(...)
        if type(reply) == 'table' and reply.err then error(reply) end
        return reply
      end
      return setmetatable({ call = call, pcall = try }, { __index = real })
    end)(redis); `.replaceAll('\n', ' ');
}

function sha1(bytes: string): string {
  return createHash('sha1').update(bytes, 'latin1').digest('hex');
}
