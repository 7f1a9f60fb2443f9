import { deepEqual, equal, ok } from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { get } from 'node:http';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { findFreePort, HOST } from '../../tools/servers/ports.js';
import { startRedis } from '../../tools/servers/redis.js';
import { waitUntil } from '../../tools/servers/wait-until.js';

const POOL_COUNT = 5;
const OUTPUT_TIMEOUT_MS = 60_000;

/** Sends SIGTERM to the compiled app/deploy.ts in `appDirectory` under load, and asserts that accepted work completes. */
export async function checkDeploy(appDirectory: string, platform: 'express' | 'fastify'): Promise<void> {
  const [redis, httpPort, tcpPort] = await Promise.all([startRedis(), findFreePort(), findFreePort()]);
  const args = ['deploy.js', redis.url, platform, `${httpPort}`, `${tcpPort}`];
  const server = spawn(process.execPath, args, { cwd: appDirectory, stdio: ['pipe', 'pipe', 'inherit'] });
  killOnExit(server, 'SIGKILL');
  const exited = once(server, 'close');
  const lines: string[] = [];
  createInterface(server.stdout).on('line', (line) => lines.push(line));
  const countLines = (expectedLine: string) => lines.filter((line) => line === expectedLine).length;
  const waitForLine = (expectedLine: string, minCount = 1) =>
    waitUntil(() => countLines(expectedLine) >= minCount, OUTPUT_TIMEOUT_MS).catch(() =>
      Promise.reject(new Error(`Timed out waiting for ${expectedLine} in ${appDirectory}. Output: ${lines}`)),
    );
  const sendCommand = (command: string) => server.stdin.write(`${command}\n`);
  const getStatus = (path: string) =>
    new Promise((resolve, reject) => {
      const options = { host: HOST, port: httpPort, path, agent: false };
      get(options, (response) => resolve(response.resume().statusCode)).on('error', reject);
    });

  for (const expectedLine of ['listening', 'elected', 'cron-started']) await waitForLine(expectedLine);
  const acceptedStatuses = Promise.all([...Array<string>(5).fill('/queued'), '/delayed'].map(getStatus));
  await waitForLine('accepted', 6);

  const statusCodes = new Set<unknown>();
  /** Resolves when the server no longer accepts connections. */
  const requestLoop = (async () => {
    for (;;) statusCodes.add(await getStatus('/quick/1'));
  })().catch(() => {});

  server.kill('SIGTERM');
  await waitForLine('shutting-down');
  await waitForLine('resigned');
  const client = ClientProxyFactory.create({ transport: Transport.TCP, options: { host: HOST, port: tcpPort } });
  await lastValueFrom(client.emit('event', {}), { defaultValue: undefined });
  await waitForLine('event-ran');
  client.close();

  await waitUntil(() => statusCodes.size);
  deepEqual([...statusCodes], [200]);
  sendCommand('drain');
  await requestLoop;
  equal(countLines('loop-rejected'), 0);
  sendCommand('proceed');
  deepEqual(await acceptedStatuses, Array(6).fill(200));

  // The cron job finishes last, and Redis rejects its first release attempts.
  await waitForLine('loop-rejected', 2);
  await redis.client.config('SET', 'min-replicas-to-write', '1');
  sendCommand('finish');
  await waitForLine('cron-finished');
  await sleep(500);
  equal(countLines('pool-closed'), 0);
  await redis.client.config('SET', 'min-replicas-to-write', '0');

  deepEqual(await exited, [null, 'SIGTERM']);
  deepEqual(lines.slice(-POOL_COUNT), Array(POOL_COUNT).fill('pool-closed'));
  for (const key of ['cron', 'queued', 'free', 'loop', 'event', 'leader:reports']) {
    ok(!(await redis.client.exists(`lock:${key}`)), `${key} is still held`);
  }
  await redis.stop();
}
