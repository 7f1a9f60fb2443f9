import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { HOST } from './ports.js';

/** Sends one request to a loopback port, and returns all data received until the server closes the connection. */
export function sendRequest(port: number, request: string): Promise<string> {
  const socket = connect(port, HOST);
  socket.setTimeout(1_000, () => socket.destroy(new Error(`No response from port ${port} within 1000 ms`)));
  socket.end(request);
  return text(socket);
}
