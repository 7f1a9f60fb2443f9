// Usage: npm run test:versions -- [jest arguments]
// Runs the Redis contract suites on each supported server. The builds come from conda-forge, so it needs micromamba.
import { execFileSync, spawnSync } from 'node:child_process';
import { installProgram } from '../tools/servers/programs.js';

const SERVERS = ['redis-server=6.2', 'redis-server=7', 'redis-server=8', 'valkey-server'];
const selectedTests = process.argv.slice(2);
const results: { server: string; passed: boolean }[] = [];

for (const conda of SERVERS) {
  const [name] = conda.split('=');
  const { path } = await installProgram(name, { conda });
  runTests(name, path, selectedTests.length > 0 ? selectedTests : ['test/contract/redis'], { REDIS_SERVER: path });
}

// Kvrocks takes other arguments and has no Sentinel, so it has a suite of its own.
if (selectedTests.length === 0) {
  const { path } = await installProgram('kvrocks', { conda: 'kvrocks' });
  runTests('kvrocks', path, ['--testRegex', String.raw`kvrocks\.versions\.ts$`]);
}

console.table(results);
process.exitCode = results.every(({ passed }) => passed) ? 0 : 1;

function runTests(name: string, path: string, jestArguments: string[], variables: NodeJS.ProcessEnv = {}): void {
  const server = `${name} ${/\d+\.\d+\.\d+/.exec(execFileSync(path, ['--version'], { encoding: 'utf8' }))![0]}`;
  console.log(`\n${server}`);
  const env = { ...process.env, ...variables };
  const { status } = spawnSync('npm', ['run', '--silent', 'jest', '--', ...jestArguments], { env, stdio: 'inherit' });
  results.push({ server, passed: status === 0 });
}
