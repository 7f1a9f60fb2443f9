import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { killOnExit, createTempDirectory } from '../../tools/servers/cleanup.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

let results: { fullName: string; status: string; failureMessages: string[] }[];
let output = '';

beforeAll(async () => {
  const directory = createTempDirectory('vitest');
  const [configFile, reportFile] = [join(directory, 'vitest.config.mjs'), join(directory, 'report.json')];
  const alias = {
    'nestjs-locked/testing': join(ROOT, 'lib/testing/index.ts'),
    'nestjs-locked': join(ROOT, 'lib/index.ts'),
  };
  const test = {
    include: ['test/testing/mocks.vitest.ts'],
    reporters: ['default', 'json'],
    outputFile: reportFile,
    testTimeout: 30_000,
  };
  await writeFile(
    configFile,
    `export default ${JSON.stringify({ root: ROOT, cacheDir: directory, resolve: { alias }, test })};`,
  );

  const args = [join(ROOT, 'node_modules/vitest/vitest.mjs'), 'run', '--config', configFile];
  const vitest = killOnExit(spawn(process.execPath, args, { env: { ...process.env, NO_COLOR: '1' } }));
  for (const stream of [vitest.stdout, vitest.stderr]) stream.on('data', (chunk) => (output += chunk));
  await once(vitest, 'close');
  results = JSON.parse(await readFile(reportFile, 'utf8')).testResults[0].assertionResults;
}, 180_000);

it("TestLocks works with Vitest's mocks", () => {
  const mockResults = results.filter(({ fullName }) => !fullName.startsWith('printed'));
  expect(mockResults.filter(({ status }) => status !== 'passed')).toEqual([]);
  expect(mockResults.length).toBeGreaterThan(10);
});

it.each([
  ['LockBusyError', 'undo makeBusy()'],
  ['LockStoreError', 'Undo takeStoreDown()'],
  ['LockLostError', 'remove lose()'],
])('Vitest prints the key, the method and the remedy of a %s', (name, remedy) => {
  const line = output.split('\n').find((line) => line.startsWith(`${name}: `));
  for (const expected of ['"wallet:1"', 'Wallet.credit', remedy]) expect(line).toContain(expected);
});
