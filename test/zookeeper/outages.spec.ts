import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { LockLostError } from 'nestjs-locked';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { killOnExit } from '../../tools/servers/cleanup.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { connect } from '../support/apps.js';
import { acquireWhenFree } from './connect.js';
import { useZooKeeper } from './fixture.js';

const fixture = useZooKeeper();

describe('an expired session', () => {
  it("aborts its holder before the next is granted, spares that one's node, and is replaced", async () => {
    const proxy = await fixture.proxy();
    const a = await connect({ store: new ZooKeeperLockStore(fixture.address(proxy), { sessionTimeout: 1_500 }) });
    const b = await connect({ store: new ZooKeeperLockStore(fixture.address()) });

    const error = await a
      .withLock('k', async (first) => {
        proxy.blackHole();
        const second = await b.acquire('k', { wait: 20_000 });
        fixture.registerCleanup(() => second.release());
        const abortedFirst = first.signal.aborted;
        proxy.clearFaults({ keepsBrokenConnections: true });
        return { abortedFirst, tokenRose: second.fencingToken > first.fencingToken, second };
      })
      .catch((error) => error);

    expect(error).toBeInstanceOf(LockLostError);
    expect(error.result).toMatchObject({ abortedFirst: true, tokenRose: true });
    await waitUntil(() => a.withLock('other', async () => true));
    expect(await a.tryAcquire('k')).toBeNull();
    expect(() => error.result.second.assertHeld()).not.toThrow();
  });

  it('loses its leases, and its waiters queue again', async () => {
    const proxy = await fixture.proxy();
    const [client, other] = [fixture.client({ sessionTimeout: 800 }, fixture.address(proxy)), fixture.client()];
    const [holder, otherHolder] = [await client.holdKey('held', { minHoldMs: 1 }), await other.holdKey('wanted')];
    const waiter = await client.joinQueue('wanted');
    proxy.disconnectAll();
    await waitUntil(async () => (await other.probeKey('held')) === 'granted');
    proxy.clearFaults();
    expect(await client.renew(holder)).toBe(false);
    expect((await client.acquire(waiter)).status).toBe('busy');
    expect((await other.connection.inspect('wanted')).waiting).toBe(1);
    await other.release(otherHolder);
    await acquireWhenFree(client, waiter);
  });
});

describe('a lost reply', () => {
  async function connectThroughProxy(options = {}) {
    const proxy = await fixture.proxy();
    const client = fixture.client(options, fixture.address(proxy));
    await waitUntil(async () => (await client.probeKey('k')) === 'granted');
    return { proxy, client, admin: await fixture.admin() };
  }

  it.each([
    ['create', 'x1~'],
    ['write of the grant', '~20000'],
  ])('to the %s gives one grant, which one release frees', async (_, request) => {
    const { proxy, client, admin } = await connectThroughProxy();
    const [holder] = await Promise.all([
      client.holdKey('k', { minHoldMs: 20_000 }),
      proxy.dropNextReplyThenDisconnect(request),
    ]);
    expect(await admin.nodes()).toHaveLength(3);
    expect(await client.release({ ...holder, minHoldMs: 0 })).toBe(true);
    expect(await admin.nodes()).toEqual([]);
  });

  it('to a delete still counts as a release', async () => {
    const { proxy, client, admin } = await connectThroughProxy();
    const holder = await client.holdKey('k');
    const [released] = await Promise.all([client.release(holder), proxy.dropNextReplyThenDisconnect('x1~')]);
    expect(released).toBe(true);
    expect(await admin.nodes()).toEqual([]);
  });

  it('leaves no node once the connection is back, though acquire and release both failed', async () => {
    const { proxy, client, admin } = await connectThroughProxy({ storeTimeout: 400 });
    const claim = client.createClaim('k');
    proxy.dropReplies();
    await expect(client.acquire(claim)).rejects.toThrow('ZooKeeper');
    await expect(client.release(claim)).rejects.toThrow('ZooKeeper');
    expect(await admin.nodes()).toHaveLength(2);
    proxy.clearFaults();
    await waitUntil(async () => (await admin.nodes()).length === 0, 10_000);
  });
});

describe('a connection that goes silent', () => {
  it('is replaced with no call to prompt it, and keeps its session, locks and watches', async () => {
    const proxy = await fixture.proxy();
    const [client, other] = [fixture.client({ storeTimeout: 600 }, fixture.address(proxy)), fixture.client()];
    const holder = client.createClaim('k');
    await acquireWhenFree(client, holder);
    proxy.blackHole();
    await waitUntil(() => proxy.connections > 1);
    proxy.clearFaults({ keepsBrokenConnections: true });
    await waitUntil(() => client.recheckedOwners.includes(undefined) && client.wokenOwners.includes(undefined));
    await waitUntil(() => client.renew(holder));
    await other.connection.forceRelease('k', holder.owner);
    await waitUntil(() => client.recheckedOwners.includes(holder.owner));
  });

  it('does not hide a forced release', async () => {
    const proxy = await fixture.proxy();
    const [client, other] = [fixture.client({}, fixture.address(proxy)), fixture.client()];
    const holder = await client.holdKey('k');
    proxy.disconnectAll();
    await other.connection.forceRelease('k', holder.owner);
    proxy.clearFaults();
    expect(await client.renew(holder)).toBe(false);
  });
});

describe('closing', () => {
  it('leaves the locks of abandoned work in place until the session expires', async () => {
    const [client, other] = [fixture.client({ sessionTimeout: 1_000 }), fixture.client()];
    await other.probeKey('k');
    const start = performance.now();
    await client.holdKey('k');
    await client.crash();
    await waitUntil(async () => (await other.probeKey('k')) === 'granted');
    expect(performance.now() - start).toBeGreaterThanOrEqual(1_000);
  });

  it('lets a process exit whether the server is up, silent or down', async () => {
    const [silent, down] = [await fixture.proxy(), await fixture.proxy()];
    silent.blackHole();
    down.disconnectAll();
    const script = fileURLToPath(new URL('open-and-close.ts', import.meta.url));
    const addresses = [fixture.address(), fixture.address(silent), fixture.address(down)];
    const child = killOnExit(execFile(process.execPath, ['--import', 'tsx', script, ...addresses]));
    let output = '';
    child.stdout!.on('data', (data) => (output += data));
    expect(await once(child, 'close')).toEqual([0, null]);
    expect(JSON.parse(output)).toEqual([]);
  });

  it('does not wait for a server that has gone silent', async () => {
    const proxy = await fixture.proxy();
    const client = fixture.client({ storeTimeout: 50_000, sessionTimeout: 60_000 }, fixture.address(proxy));
    const holder = await client.holdKey('k');
    proxy.blackHole();
    const start = performance.now();
    await Promise.all([expect(client.renew(holder)).rejects.toThrow('closed'), client.dispose()]);
    expect(performance.now() - start).toBeLessThan(10_000);
  });
});

describe('a server that is down', () => {
  it('fails the calls of an app that boots, then serves it, and keeps the locks of one that ran', async () => {
    const running = fixture.client();
    const holder = await running.holdKey('k');
    await fixture.server.kill();
    const booting = fixture.client({ storeTimeout: 300 });
    await expect(booting.acquire(booting.createClaim('k'))).rejects.toThrow('ECONNREFUSED');
    await fixture.server.restart();
    expect(await running.renew(holder)).toBe(true);
    await running.release(holder);
    expect((await acquireWhenFree(booting, booting.createClaim('k'))).token).toBeGreaterThan(holder.token);
  });
});
