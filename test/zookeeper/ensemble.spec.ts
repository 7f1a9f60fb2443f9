import type { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { startEnsemble, type Ensemble } from '../../tools/servers/zookeeper.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect, acquireWhenFree } from './connect.js';

let ensemble: Ensemble;
const clients: DirectClient[] = [];
const open = (...args: Parameters<typeof connect>) => clients[clients.push(connect(...args)) - 1];

beforeAll(async () => {
  ensemble = await startEnsemble(3, { settings: { syncLimit: 100 } });
});
afterEach(() => Promise.all(clients.splice(0).map((client) => client.dispose())));
afterAll(() => ensemble.stop());

it('neither renews nor grants through a follower that is cut off from the rest', async () => {
  const leader = await ensemble.leader();
  const [follower, third] = ensemble.servers.filter((server) => server !== leader);
  const client = open(follower.connectString, { storeTimeout: 700 });
  const holder = client.createClaim('cut off');
  await acquireWhenFree(client, holder);

  [leader, third].forEach((server) => server.pause());
  const outcomes = await Promise.allSettled([client.renew(holder), client.acquire(client.createClaim('free'))]);
  const mode = await follower.mode();
  [leader, third].forEach((server) => server.resume());

  expect(mode).toBe('follower');
  expect(outcomes.map((outcome) => outcome.status)).toEqual(['rejected', 'rejected']);
  await waitUntil(() => client.renew(holder));
});

it('keeps a lock through the loss of the leader, and gives a higher token after it', async () => {
  const [client, other] = [1, 2].map(() => open(ensemble.connectString, { sessionTimeout: 60_000 }));
  const holder = await client.holdKey('k');
  await (await ensemble.leader()).kill();
  await waitUntil(() => client.renew(holder));
  expect(await other.probeKey('k')).toBe('busy');
  expect(await client.release(holder)).toBe(true);
  expect((await acquireWhenFree(other, other.createClaim('k'))).token).toBeGreaterThan(holder.token);
});
