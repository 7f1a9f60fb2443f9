import type { Socket } from 'node:net';

/** A command's name and arguments. Each character is one byte, so that any data passes unchanged. */
export type Command = string[];

/** Calls back with each whole RESP2 value that arrives: its bytes, and the bulk strings in it. */
export function readValues(socket: Socket, onValue: (bytes: string, strings: string[]) => void): void {
  let unread = '';
  socket.setEncoding('latin1').on('data', (data: string) => {
    unread += data;
    for (;;) {
      const strings: string[] = [];
      const end = findValueEnd(unread, 0, strings);
      if (end === undefined) return;
      onValue(unread.slice(0, end), strings);
      unread = unread.slice(end);
    }
  });
}

export function encode(command: Command): string {
  return `*${command.length}\r\n${command.map((part) => `$${part.length}\r\n${part}\r\n`).join('')}`;
}

/** Where the value that begins at `start` ends, if all of it has arrived. */
function findValueEnd(bytes: string, start: number, strings: string[]): number | undefined {
  const lineEnd = bytes.indexOf('\r\n', start);
  if (lineEnd < 0) return undefined;
  const [type, size, body] = [bytes[start], Number(bytes.slice(start + 1, lineEnd)), lineEnd + 2];
  if (type === '$' && size >= 0) {
    strings.push(bytes.slice(body, body + size));
    return body + size + 2 <= bytes.length ? body + size + 2 : undefined;
  }
  let end: number | undefined = body;
  for (let item = 0; type === '*' && item < size && end !== undefined; item++) end = findValueEnd(bytes, end, strings);
  return end;
}
