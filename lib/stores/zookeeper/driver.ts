/** All that relies on the internals of node-zookeeper-client, which is why its version is pinned. */
import type { Socket } from 'node:net';
import zookeeper, { type Client } from 'node-zookeeper-client';
import type { Server } from './options.js';

/** What it takes to go on with a session over another socket. */
export interface SessionKeys {
  readonly sessionId: Buffer;
  readonly sessionPassword: Buffer;
  readonly sessionTimeout: number;
}

/** What a socket asks of a server: a new session of this length, or the one that the keys belong to. */
export type SessionRequest = SessionKeys | Pick<SessionKeys, 'sessionTimeout'>;

interface ConnectionManager {
  socket: Socket;
  connect(): void;
  findNextServer(use: (server: Server) => void): void;
  onSocketData(data: Buffer): void;
}

/**
 * Starts a client that lives and dies with one socket. The library's own reconnecting cannot be stopped while a server
 * is down, sends queued requests before the credentials, keeps half a packet from the socket before, and restores all
 * watches in one packet, which the server refuses if they are many.
 */
export function openClient(
  server: Server,
  session: SessionRequest,
  digest?: string,
): { client: Client; socket: Socket } {
  const client = zookeeper.createClient('unused', session);
  const manager = (client as Client & { connectionManager: ConnectionManager }).connectionManager;
  if (digest !== undefined) client.addAuthInfo('digest', Buffer.from(digest));

  // The library throws from its socket's listener on error codes newer than itself, such as "session moved".
  const read = manager.onSocketData.bind(manager);
  manager.onSocketData = (data): void => {
    try {
      read(data);
    } catch (error) {
      manager.socket.destroy(error as Error);
    }
  };

  // This also makes the socket exist at once, and lets in IPv6 addresses, which the library's parser breaks.
  manager.findNextServer = (use): void => use(server);
  client.connect();
  manager.connect = (): void => {};
  return { client, socket: manager.socket };
}
