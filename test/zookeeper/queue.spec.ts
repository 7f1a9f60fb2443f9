import { setTimeout as sleep } from 'node:timers/promises';
import type { BusyResult } from '../../lib/core/contract/store.js';
import { getKeyNode } from '../../lib/stores/zookeeper/format.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { acquireWhenFree } from './connect.js';
import { useZooKeeper } from './fixture.js';

const fixture = useZooKeeper();
const shared = { mode: 'shared' } as const;

describe('the order of operations', () => {
  it('leaves nothing when a release is called while the create is in flight', async () => {
    const client = fixture.client();
    const claim = client.createClaim('k');
    const outcomes = await Promise.all([client.acquire(claim), client.release(claim)]);
    expect(outcomes).toMatchObject([{ status: 'granted' }, true]);
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });

  it.each([1, 2])('grants an attempt made right behind a release, with %i permits', async (permits) => {
    const client = fixture.client();
    if (permits === 2) await client.holdKey('k', { permits });
    let holder = await client.holdKey('k', { permits });
    for (let round = 0; round < 10; round++) {
      [, holder] = await Promise.all([client.release(holder), client.holdKey('k', { permits })]);
    }
  });

  it.each([1, 2])(
    'lets exactly %i of many simultaneous attempts win, and the losers leave no trace',
    async (permits) => {
      const clients = Array.from({ length: 4 }, () => fixture.client());
      for (let round = 0; round < 15; round++) {
        const claims = clients.map((client) => client.createClaim('k', { permits }));
        const results = await Promise.all(clients.map((client, index) => client.acquire(claims[index])));
        const winners = [...results.keys()].filter((index) => results[index].status === 'granted');
        expect(winners).toHaveLength(permits);
        await Promise.all(winners.map((index) => clients[index].release(claims[index])));
      }
    },
  );

  it('never turns an attempt away for one that is itself turned away', async () => {
    const [client, other] = [fixture.client(), fixture.client()];
    const holder = await client.holdKey('k');
    const admin = await fixture.admin();
    const { path } = getKeyNode(`${fixture.chroot}/nestjs-locked`, 'lock:k');
    const before = await admin.call('exists', path);
    expect(await other.probeKey('k')).toBe('busy');
    expect(await other.probeKey('k', { permits: 3, joinsQueue: true })).toBe('permit-mismatch');
    expect(await admin.call('exists', path)).toEqual(before);
    expect(await client.release(holder)).toBe(true);
  });

  it('keeps holders apart and tokens rising while the node of the key comes and goes', async () => {
    const tokens: number[] = [];
    let inside = 0;
    const contend = async (client = fixture.client()) => {
      for (let won = 0; won < 25;) {
        const claim = client.createClaim('k', { tokenCount: 1_000 });
        const result = await client.acquire(claim);
        if (result.status !== 'granted') continue;
        expect(++inside).toBe(1);
        tokens.push(result.token, result.token + result.tokenCount - 1);
        await sleep(1);
        inside--;
        won++;
        await client.release(claim);
      }
    };
    await Promise.all([contend(), contend(), contend()]);
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });
});

describe('watches', () => {
  it('wakes only the next writer', async () => {
    const client = fixture.client();
    const holder = await client.holdKey('k');
    const [first, second] = [await client.joinQueue('k'), await client.joinQueue('k'), await client.joinQueue('k')];
    await client.release(holder);
    expect((await client.acquire(first)).status).toBe('granted');
    expect(client.wokenOwners).toEqual([first.owner]);
    await client.release(first);
    expect(client.wokenOwners).toEqual([first.owner, second.owner]);
  });

  it('wakes the readers behind a writer together, and the writer behind them for the last reader alone', async () => {
    const client = fixture.client();
    const writer = await client.holdKey('k');
    const readers = [await client.joinQueue('k', shared), await client.joinQueue('k', shared)];
    const next = await client.joinQueue('k');
    await client.joinQueue('k', shared);
    await client.release(writer);
    for (const reader of readers) expect((await client.acquire(reader)).status).toBe('granted');
    await client.release(readers[0]);
    expect(client.wokenOwners).toEqual(readers.map((reader) => reader.owner));
    await client.release(readers[1]);
    expect(client.wokenOwners.slice(2)).toEqual([next.owner]);
  });

  it.each([0, 1, 2])('wakes the first waiter for a permit when holder %i of three leaves', async (index) => {
    const client = fixture.client();
    const terms = { permits: 3 };
    const holders = [
      await client.holdKey('k', terms),
      await client.holdKey('k', terms),
      await client.holdKey('k', terms),
    ];
    const waiters = [];
    for (let count = 0; count < 4; count++) waiters.push(await client.joinQueue('k', terms));
    await client.release(holders[index]);
    expect(client.wokenOwners).toContain(waiters[0].owner);
    expect(client.wokenOwners).not.toContain(waiters[3].owner);
    expect((await client.acquire(waiters[1])).status).toBe('busy');
    expect((await client.acquire(waiters[0])).status).toBe('granted');
  });

  it('moves on to the holder when the waiter before gives up', async () => {
    const client = fixture.client();
    const holder = await client.holdKey('k');
    const [quitter, waiter] = [await client.joinQueue('k'), await client.joinQueue('k')];
    expect(await client.release(quitter)).toBe(false);
    expect((await client.acquire(waiter)).status).toBe('busy');
    await client.release(holder);
    expect(client.wokenOwners).toEqual([waiter.owner, waiter.owner]);
  });

  it('leaves no watch after many keys, and no listener after many waiters', async () => {
    const [client, other] = [fixture.client(), fixture.client()];
    const use = async (key: string, waiters: number) => {
      const holder = await client.holdKey(key);
      for (let count = 0; count < waiters; count++) await other.release(await other.joinQueue(key));
      await client.release(holder);
    };
    await Promise.all(Array.from({ length: 40 }, (_, index) => use(`k${index}`, index === 0 ? 30 : 1)));
    expect(await other.probeKey('last')).toBe('granted');
    expect(await fixture.metric('zk_watch_count')).toBe(0);
    expect([...other.wokenOwners, ...client.recheckedOwners]).toEqual([]);
  });

  it('tells a holder of a forced release', async () => {
    const [client, operator] = [fixture.client(), fixture.client()];
    const holder = await client.holdKey('k', { minHoldMs: 20_000 });
    expect(await operator.connection.forceRelease('k', `${client.clientId}/999`)).toBe(false);
    expect(await operator.connection.forceRelease('k', holder.owner)).toBe(true);
    await waitUntil(() => client.recheckedOwners.includes(holder.owner));
    expect(await client.renew(holder)).toBe(false);
    expect(await client.release(holder)).toBe(false);
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });
});

describe('leases in a session that lives on', () => {
  it('last the ttl or half of the session time-out that the server granted', async () => {
    const client = fixture.client({ sessionTimeout: 600_000 });
    expect((await client.expectGrant(client.createClaim('long', { ttlMs: 100_000 }))).ttlMs).toBe(30_000);
    expect((await client.expectGrant(client.createClaim('short', { ttlMs: 5_000 }))).ttlMs).toBe(5_000);
  });

  it('end when they are not renewed, as does the place of a waiter that stops asking', async () => {
    const client = fixture.client();
    const start = performance.now();
    const holder = await client.holdKey('short', { ttlMs: 300 });
    await client.holdKey('long');
    await client.joinQueue('long');
    await waitUntil(async () => (await client.probeKey('short')) === 'granted');
    expect(performance.now() - start).toBeGreaterThanOrEqual(300);
    expect(await client.renew(holder)).toBe(false);
    await waitUntil(async () => (await client.connection.inspect('long')).waiting === 0);
  });

  it('are renewed ahead of a burst of other claims', async () => {
    const client = fixture.client();
    const holder = await client.holdKey('k');
    let granted = 0;
    const burst = Promise.all(
      Array.from({ length: 600 }, (_, index) => client.holdKey(`k${index}`).then(() => granted++)),
    );
    expect(await client.renew(holder)).toBe(true);
    expect(granted).toBeLessThan(300);
    await burst;
  });

  it('are renewed by two writes, however many they are', async () => {
    const client = fixture.client();
    const holders = await Promise.all(Array.from({ length: 100 }, (_, index) => client.holdKey(`k${index}`)));
    const zxid = async () => Number(/Zxid: (\w+)/.exec(await fixture.server.command('srvr'))![1]);
    const before = await zxid();
    expect(await Promise.all(holders.map((holder) => client.renew(holder)))).not.toContain(false);
    expect((await zxid()) - before).toBe(2);
  });
});

describe('minHold', () => {
  const brief = { sessionTimeout: 800 };

  it.each(['exit', 'crash'])('outlasts the session after the %s of its holder', async (ending) => {
    const [client, other] = [fixture.client(brief), fixture.client()];
    const start = performance.now();
    const holder = await client.holdKey('k', { minHoldMs: 1_500 });
    await (ending === 'crash' ? client.crash() : client.dispose());
    expect((await other.connection.inspect('k')).holders).toMatchObject([{ owner: holder.owner }]);
    const waiter = other.createClaim('k', { joinsQueue: true });
    await acquireWhenFree(other, waiter);
    expect(performance.now() - start).toBeGreaterThanOrEqual(1_499);
    await other.release(waiter);
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });

  it('does not depend on the clock of whoever asks, and tells a waiter when to come back', async () => {
    const client = fixture.client();
    await client.release(await client.holdKey('k', { minHoldMs: 20_000 }));
    const { now } = Date;
    Date.now = () => now() + 3_600_000;
    fixture.registerCleanup(() => (Date.now = now));
    const result = await fixture.client().acquire(client.createClaim('k', { joinsQueue: true }));
    expect(result).toEqual({ status: 'busy', retryAfterMs: expect.any(Number) });
    expect((result as BusyResult).retryAfterMs).toBeLessThanOrEqual(20_000);
  });

  it('takes one permit, not two', async () => {
    const client = fixture.client();
    await client.holdKey('k', { permits: 2, minHoldMs: 20_000 });
    await client.holdKey('k', { permits: 2 });
    expect(await client.probeKey('k', { permits: 2 })).toBe('busy');
  });

  it('has its nodes removed though the key is never used again', async () => {
    const [client, admin] = [fixture.client(), await fixture.admin()];
    await client.release(await client.holdKey('k', { minHoldMs: 200 }));
    await waitUntil(async () => (await admin.nodes()).length === 0, 3_000);
  });
});

describe('what others left', () => {
  it('is swept away after a crash', async () => {
    const [crashed, admin] = [fixture.client({ sessionTimeout: 800 }), await fixture.admin()];
    await Promise.all(
      Array.from({ length: 20 }, (_, index) => crashed.holdKey(`k${index}`, { minHoldMs: index * 10 })),
    );
    await crashed.crash();
    expect(await admin.nodes()).not.toEqual([]);
    const survivor = fixture.client({ sessionTimeout: 800 });
    await waitUntil(async () => (await admin.nodes()).length === 0);
    expect(await survivor.probeKey('k1')).toBe('granted');
  });

  it('does not make a free key look busy', async () => {
    const [gone, client] = [fixture.client(), fixture.client()];
    await gone.holdKey('k');
    await gone.dispose();
    expect(await client.probeKey('k')).toBe('granted');
  });

  it('is drained before the sequence numbers of a key overflow', async () => {
    const [client, admin] = [fixture.client(), await fixture.admin()];
    const entry = `${getKeyNode(`${fixture.chroot}/nestjs-locked`, 'lock:k').path}/x1~old,1~2000000001`;
    await admin.call('mkdirp', entry);
    const waiter = await client.joinQueue('k');
    expect(await admin.nodes()).toHaveLength(2);
    await admin.call('remove', entry);
    await acquireWhenFree(client, waiter);
    expect(await admin.nodes()).toContainEqual(expect.stringMatching(/~0000000000$/));
  });

  it('is not passed over when it cannot be read', async () => {
    const [client, admin] = [fixture.client(), await fixture.admin()];
    await admin.call('mkdirp', `${getKeyNode(`${fixture.chroot}/nestjs-locked`, 'lock:k').path}/lock-0000000000`);
    await expect(client.probeKey('k')).rejects.toThrow('not a claim');
  });
});
