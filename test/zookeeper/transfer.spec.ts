import type { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { DirectClient } from '../../lib/testing/contract/direct-client.js';
import { buildRelease, resolveEntryPoint } from '../../tools/builds.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { adaptLegacyStore } from '../support/legacy-store.js';
import { acquireWhenFree } from './connect.js';
import { useZooKeeper } from './fixture.js';

const fixture = useZooKeeper();
const TICKET_OWNER = 'parked/1';

let FirstStore: typeof ZooKeeperLockStore;
beforeAll(async () => {
  FirstStore = (await import(resolveEntryPoint(await buildRelease('0.1.0'), './zookeeper'))).ZooKeeperLockStore;
}, 120_000);

function connectOldRelease() {
  const client = new DirectClient(adaptLegacyStore(new FirstStore(fixture.address())), 'lock:', 10_000);
  fixture.registerCleanup(() => client.dispose());
  return client;
}

describe('a transferred lock', () => {
  it('outlasts its session, keeps its position, and is resumed once', async () => {
    const [sender, other, ...receivers] = [fixture.client(), fixture.client(), fixture.client(), fixture.client()];
    const holder = await sender.holdKey('k', { minHoldMs: 20_000 });
    const waiter = await other.joinQueue('k');
    await sender.reassign(holder.owner, sender.createClaim('k', { owner: TICKET_OWNER, name: 'Ö.pay' }));
    await sender.dispose();
    expect(sender.recheckedOwners).toEqual([]);
    expect(await other.tryAcquire(waiter)).toBe(false);
    expect((await other.connection.inspect('k')).holders).toMatchObject([{ owner: TICKET_OWNER, name: 'Ö.pay' }]);

    const claims = receivers.map((receiver) => receiver.createClaim('k'));
    const results = await Promise.all(
      receivers.map((receiver, index) => receiver.reassign(TICKET_OWNER, claims[index])),
    );
    expect(results.map(({ status }) => status).sort()).toEqual(['busy', 'granted']);
    expect(await other.tryAcquire(waiter)).toBe(false);
    await Promise.all(receivers.map((receiver, index) => receiver.release(claims[index])));
    await acquireWhenFree(other, waiter);
    await other.release(waiter);
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });

  it('goes to the receiver or to a newcomer as it runs out, never to both', async () => {
    const [sender, receiver, newcomer] = [fixture.client(), fixture.client(), fixture.client()];
    for (let ttl = 1; ttl <= 40; ttl++) {
      const { key, owner } = await sender.holdKey();
      await sender.reassign(owner, sender.createClaim(key, { owner: TICKET_OWNER, ttlMs: Math.ceil(ttl / 4) }));
      const results = await Promise.all([
        receiver.reassign(TICKET_OWNER, receiver.createClaim(key)),
        newcomer.acquire(newcomer.createClaim(key)),
      ]);
      expect(results.map(({ status }) => status)).not.toEqual(['granted', 'granted']);
    }
  });

  it('is made and resumed though the replies are lost', async () => {
    const proxy = await fixture.proxy();
    const client = fixture.client({}, fixture.address(proxy));
    let { owner, token } = await client.holdKey('k');
    for (const claim of [client.createClaim('k', { owner: TICKET_OWNER }), client.createClaim('k')]) {
      const cut = proxy.dropNextReplyThenDisconnect(claim.owner.replace('/', ','));
      const [result] = await Promise.all([client.reassign(owner, claim), cut]);
      if (result.status !== 'granted') throw new Error(result.status);
      expect(result.token).toBeGreaterThan(token);
      expect(await client.getOwners('k')).toEqual([claim.owner]);
      [owner, token] = [claim.owner, result.token];
    }
  });

  it('keeps out release 0.1.0, which can inspect it, until it runs out', async () => {
    const [sender, old] = [fixture.client(), connectOldRelease()];
    const holder = await sender.holdKey('k', { name: 'pay', ttlMs: 9_000 });
    expect((await old.connection.inspect('k')).holders).toEqual([{ owner: holder.owner, expiresIn: 9_000 }]);
    const waiter = await old.joinQueue('k');
    const start = performance.now();
    await sender.reassign(holder.owner, sender.createClaim('k', { owner: TICKET_OWNER, ttlMs: 500 }));
    expect((await acquireWhenFree(old, waiter)).token).toBeGreaterThan(holder.token);
    expect(performance.now() - start).toBeGreaterThanOrEqual(499);
    expect((await sender.connection.inspect('k')).holders).toEqual([
      { owner: waiter.owner, expiresIn: expect.any(Number) },
    ]);
  });
});

it('counts a holder that got in behind a waiter with a larger number of permits', async () => {
  const client = fixture.client();
  const holders = [await client.holdKey('k', { permits: 2 }), await client.holdKey('k', { permits: 2 })];
  const waiter = await client.joinQueue('k', { permits: 2 });
  const later = await client.holdKey('k', { permits: 4 });
  await client.release(holders[0]);
  expect(await client.tryAcquire(waiter)).toBe(false);
  client.wokenOwners.length = 0;
  await client.release(later);
  await waitUntil(() => client.wokenOwners.includes(waiter.owner));
  await client.expectGrant(waiter);
});
