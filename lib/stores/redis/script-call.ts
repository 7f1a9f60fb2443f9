import type { Connection } from './connection.js';
import { getErrorCode } from './errors.js';
import type { MetadataKeys } from './key-names.js';
import type { Script } from './lua/index.js';
import type { ScriptReply } from './reply.js';

export { CROSS_SLOT_SCRIPT, BATCH_SCRIPT, EXTEND_SCRIPT, LOCATE_SCRIPT } from './lua/index.js';

/** A key that routes to one server, and that server's metadata keys. */
export interface Shard {
  readonly key: string;
  readonly metadataKeys: MetadataKeys;
}

/**
 * Runs `script` by its digest, unless `isSourceRequired` is set or the connection has not sent it before.
 *
 * @param args The arguments of `EVAL`. `args[0]` is overwritten with the digest or the source.
 */
export function callScript<T = ScriptReply>(
  connection: Connection,
  script: Script,
  args: string[],
  isSourceRequired: boolean,
): Promise<T> {
  const canUseDigest = connection.loadedScripts.has(script) && !isSourceRequired;
  if (!canUseDigest) connection.loadedScripts.add(script);
  args[0] = canUseDigest ? script.sha : script.source;
  return connection.call(canUseDigest ? 'evalsha' : 'eval', args);
}

/** Runs `script` immediately, outside any batch. Unlike an operation, this can be part of a handshake. */
export function runScript<T>(connection: Connection, script: Script, keys: string[], args: string[] = []): Promise<T> {
  const sendScript = (isSourceRequired: boolean): Promise<T> =>
    callScript(connection, script, ['', String(keys.length), ...keys, ...args], isSourceRequired);
  return sendScript(false).catch((error: unknown) => {
    if (getErrorCode(error) !== 'NOSCRIPT') throw error;
    return sendScript(true);
  });
}
