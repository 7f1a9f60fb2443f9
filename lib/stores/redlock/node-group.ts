import { LockUsageError } from '../../errors.js';
import { encodeArguments } from '../redis/encoding.js';
import type { NodeClient } from '../redis/node-client.js';
import type { Command } from '../redis/operation.js';
import { HELD } from '../redis/reply.js';
import { createQuorumError, getQuorumSize } from './quorum-counter.js';

/** How long `queryNodes` waits for the remaining nodes after a majority has responded. */
const SLOW_NODE_TIMEOUT_MS = 50;

/** One app's clients of all Redlock nodes. */
export class NodeGroup {
  readonly quorumSize: number;
  /** The highest token of any round. Writing it back also covers every lower one. */
  highestToken = 0;
  /**
   * Raises a node's counter to `highestToken`, and resolves to true if the owner still holds the key there. The token
   * is read when the batch is sent, so all its confirmations share their arguments.
   */
  readonly confirmCommand: Command<boolean, undefined> = {
    encode: () => encodeArguments('confirm', String(this.highestToken)),
    complete: (operation, result) => operation.resolve(result === HELD),
  };

  constructor(readonly nodes: readonly NodeClient[]) {
    this.quorumSize = getQuorumSize(nodes.length);
  }

  /** Returns an error if two addresses lead to one server, which only the server's `run_id` reveals. */
  getDuplicateNodeError(): Error | undefined {
    const { nodes } = this;
    for (let secondIndex = 1; secondIndex < nodes.length; secondIndex++) {
      const { serverId } = nodes[secondIndex];
      for (let firstIndex = 0; serverId !== undefined && firstIndex < secondIndex; firstIndex++) {
        if (nodes[firstIndex].serverId === serverId) return createDuplicateNodeError(firstIndex, secondIndex);
      }
    }
    return undefined;
  }

  /** Calls `sendQuery` for every node, and returns the results of at least a majority. */
  queryNodes<T>(sendQuery: (node: NodeClient) => Promise<T>): Promise<T[]> {
    const { nodes, quorumSize } = this;
    const { promise, resolve, reject } = Promise.withResolvers<T[]>();
    const results: T[] = [];
    const errors: unknown[] = [];
    let timer: NodeJS.Timeout | undefined;
    const checkQuorum = (): void => {
      if (errors.length > nodes.length - quorumSize) reject(createQuorumError(errors, nodes.length));
      else if (results.length + errors.length === nodes.length) resolve(results);
      else if (results.length >= quorumSize) timer ??= setTimeout(() => resolve([...results]), SLOW_NODE_TIMEOUT_MS);
    };
    for (const node of nodes) {
      void sendQuery(node)
        .then(
          (result) => results.push(result),
          (error) => errors.push(error),
        )
        .then(checkQuorum);
    }
    return promise.finally(() => clearTimeout(timer));
  }
}

/** Creates the error for two entries of the node list that are one server. */
export function createDuplicateNodeError(firstIndex: number, secondIndex: number): LockUsageError {
  return new LockUsageError(
    `RedlockStore: entries ${firstIndex + 1} and ${secondIndex + 1} are the same Redis server, so it would vote twice. List independent masters.`,
  );
}
