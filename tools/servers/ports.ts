import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

export const HOST = '127.0.0.1';

/**
 * Reserves a loopback port until this process exits, so a server can restart on it. The port is below the
 * ephemeral range. A nonzero `offset` also reserves `port + offset`.
 */
export async function findFreePort(offset = 0): Promise<number> {
  for (;;) {
    const port = randomInt(10_000, 22_000);
    if ((await reservePort(port)) && (offset === 0 || (await reservePort(port + offset)))) return port;
  }
}

/** Binds the UDP port of the same number as a reservation: parallel runs see it, and the kernel frees it on exit. */
async function reservePort(port: number): Promise<boolean> {
  const reservation = createSocket('udp4').unref();
  try {
    await once(reservation.bind(port, HOST), 'listening');
    await assertUnused(port);
    return true;
  } catch (error) {
    reservation.close();
    if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    return false;
  }
}

/** Rejects with EADDRINUSE if something listens on the port. */
export async function assertUnused(port: number): Promise<void> {
  const probe = createServer().listen(port, HOST);
  await once(probe, 'listening');
  await once(probe.close(), 'close');
}
