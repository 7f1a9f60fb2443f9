import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { jest } from '@jest/globals';
import { killOnExit, createTempDirectory } from '../../tools/servers/cleanup.js';
import { findFreePort } from '../../tools/servers/ports.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { getClient } from './shop.js';

jest.setTimeout(180_000); // Each case starts several Nest processes.

function launch(script: string, args: string[], env: NodeJS.ProcessEnv = {}) {
  const child = spawn(process.execPath, ['--import', 'tsx', `scripts/demo/${script}.ts`, ...args], {
    env: { ...process.env, ...env },
  });
  // The shops inherit these pipes, so they close only when no shop is left.
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(killOnExit(child), 'exit')]);
  return { child, ended: ended.then(([stdout, stderr, [code]]) => ({ stdout, stderr, code })) };
}

describe('the demo', () => {
  it.each(['redis', 'memory'])('oversells without the lock and sells exactly 10 with it, on %s', async (store) => {
    const { stdout, stderr, code } = await launch('demo', ['--store', store, '--servers', '3']).ended;

    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    expect(Number(/Without the lock: sold (\d+)/.exec(stdout)![1])).toBeGreaterThan(10);
    expect(stdout).toMatch(/With the lock: +sold 10 of 10/);
    const reads = [...stdout.split('With @Locked')[1].matchAll(/█.*read (\d+)/g)].map(([, stock]) => Number(stock));
    expect(reads).toEqual([10, 9, 8, 7, 6, 5, 4, 3, 2, 1]);
  });

  it('sells exactly 10, and loses no lock, when Redis is killed in the middle of the sale', async () => {
    const { stdout, stderr, code } = await launch('demo', ['--restart-redis', '--servers', '3']).ended;

    expect({ code, stderr }).toEqual({ code: 0, stderr: expect.not.stringContaining('lost') });
    expect(stdout).toMatch(/came back empty.*With the lock: +sold 10 of 10/s);
  });

  it("sells exactly 10, and refuses a paused holder's write", async () => {
    const { stdout, stderr, code } = await launch('demo', ['--pause-holder', '--servers', '2']).ended;

    expect({ code, stderr }).toEqual({ code: 0, stderr: expect.stringContaining('LockLostError') });
    expect(stdout).toMatch(/The fence refused.*The database says 0 left.*With the lock: +sold 10 of 10/s);
  });

  it('names the stores when given an unknown one', async () => {
    expect(await launch('demo', ['--store', 'etcd']).ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('redis, redlock, postgres, mysql, mongodb, zookeeper, memory'),
    });
  });
});

it('npm start serves the shop, and leaves nothing behind even when killed', async () => {
  const [port, tmp] = [await findFreePort(), createTempDirectory('tmp')];
  const { child, ended } = launch('serve', [], { PORT: String(port), TMPDIR: tmp });
  const call = getClient(`http://127.0.0.1:${port}`);
  await waitUntil(() => call('GET', '/items/hat'), 50_000);
  const folder = `${tmp}/${readdirSync(tmp).find((name) => name.startsWith('nestjs-locked-'))}`;

  expect(await call('POST', '/items/hat/stock', { quantity: 2 })).toEqual({ status: 201, body: { stock: 2 } });
  expect(existsSync(folder)).toBe(true);
  child.kill('SIGKILL');
  await ended;
  await waitUntil(() => !existsSync(folder));
});
