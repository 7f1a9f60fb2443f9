import { inspect } from 'node:util';
import { LockUsageError } from 'nestjs-locked';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';
import { getKeyNode, computeTokens } from '../../lib/stores/zookeeper/format.js';
import { useZooKeeper } from './fixture.js';

const fixture = useZooKeeper();
const auth = { username: 'shop', password: 'hunter2:é' };

describe('the constructor', () => {
  it.each([
    [undefined, {}, 'first argument'],
    ['', {}, 'server 1'],
    ['a:2181,,b', {}, 'server 2'],
    ['a:70000', {}, 'server 1'],
    ['shop:hunter2@a:2181', {}, 'auth option'],
    ['zk://shop:hunter2@a:2181', {}, 'no scheme'],
    ['a/shop//locks', {}, 'chroot'],
    ['a/shop/..', {}, 'chroot'],
    ['a/😀', {}, 'chroot'],
    ['a', null, 'must be an object'],
    ['a', { password: 'hunter2' }, "no option 'password'"],
    ['a', { sessionTimeout: '5000' }, 'sessionTimeout'],
    ['a', { sessionTimeout: 0 }, 'sessionTimeout'],
    ['a', { sessionTimeout: 2 ** 31 }, 'sessionTimeout'],
    ['a', { auth: 'shop:hunter2' }, 'auth.username'],
    ['a', { auth: { username: 'shop:hunter2', password: 'hunter2' } }, 'auth.username'],
    ['a', { auth: { username: 'shop', password: undefined } }, 'auth.password'],
  ])('refuses %j with %j, and quotes no password', (connectString, options, cause) => {
    const build = () => new ZooKeeperLockStore(connectString as never, options as never);
    expect(build).toThrow(LockUsageError);
    expect(build).toThrow(cause);
    expect(build).not.toThrow('hunter2');
  });

  it.each(['zk', 'zk-1.local:2181, zk_2:2182', '[::1]:2181/', '10.0.0.1/apps/shop/'])('accepts %j', (connectString) => {
    expect(inspect(new ZooKeeperLockStore(connectString, { auth }), { showHidden: true })).not.toContain('hunter2');
  });
});

it('takes a connect string with spaces and a line end around it', async () => {
  await fixture.client({}, ` ${fixture.address()}\r\n`).holdKey('k');
  expect(await fixture.client().probeKey('k')).toBe('busy');
});

describe('a chroot', () => {
  it('is created, however deep, by several apps at once, and keeps its locks apart from others', async () => {
    const apps = Array.from({ length: 4 }, () => fixture.client({}, `${fixture.address()}/apps/shöp`));
    expect(await apps[0].listKeys()).toEqual([]);
    expect(await apps[0].connection.inspect('k0')).toEqual({ holders: [], waiting: 0 });
    await Promise.all(apps.map((app, index) => app.holdKey(`k${index}`)));
    expect(await apps[1].probeKey('k0')).toBe('busy');
    expect(await fixture.client().probeKey('k0')).toBe('granted');
    expect(await fixture.client({}, fixture.server.connectString).probeKey('k0')).toBe('granted');
  });
});

describe('digest authentication', () => {
  it('keeps out everyone but its user, with an error that shows no password', async () => {
    await fixture.client({ auth }).holdKey('k');
    expect(await fixture.client({ auth }).probeKey('k')).toBe('busy');
    await expect((await fixture.admin()).nodes()).rejects.toMatchObject({ name: 'NO_AUTH' });
    for (const stranger of [fixture.client(), fixture.client({ auth: { ...auth, password: 'hunter2-old' } })]) {
      const error = await stranger.acquire(stranger.createClaim('k')).catch((error) => error);
      expect(error.message).toContain('auth option');
      expect(inspect(error, { depth: null })).not.toContain('hunter2');
    }
  });

  it('needs no rights above the chroot', async () => {
    await fixture.client({ auth: { username: 'operator', password: 'other' } }).holdKey('k');
    await (await fixture.admin('operator:other')).call('mkdirp', `${fixture.chroot}/tenant`);
    expect(await fixture.client({ auth }, `${fixture.address()}/tenant`).probeKey('k')).toBe('granted');
  });

  it('holds across a new connection', async () => {
    const proxy = await fixture.proxy();
    const client = fixture.client({ auth }, fixture.address(proxy));
    const holder = await client.holdKey('k');
    proxy.disconnectAll();
    const renewal = client.renew(holder);
    proxy.clearFaults();
    expect(await renewal).toBe(true);
  });
});

describe('keys', () => {
  it('may be any text, and each stays apart from the rest', async () => {
    const long = ['😀'.repeat(256), '/'.repeat(1_024), 'a'.repeat(128), 'a'.repeat(129), `${'a'.repeat(128)}b`];
    const keys = [
      '/',
      '.',
      '..',
      '%2E',
      'a',
      'a/b',
      'a%2Fb',
      ':',
      '%3A',
      'zookeeper',
      '\0',
      '😀',
      '#',
      ' ',
      '~',
      ...long,
    ];
    const [client, other] = [fixture.client({ prefix: '' }), fixture.client({ prefix: '' })];
    const holders = await Promise.all(keys.map((key) => client.holdKey(key)));
    for (const key of keys) expect(await other.probeKey(key)).toBe('busy');
    expect((await other.listKeys()).sort()).toEqual(keys.toSorted());
    expect((await other.listKeys('/')).sort()).toEqual(['/', long[1]]);
    await Promise.all(holders.map((holder) => client.release(holder)));
    expect(await (await fixture.admin()).nodes()).toEqual([]);
  });

  it('are listed in short pages', async () => {
    const client = fixture.client();
    const inOneBucket = (key: string) => getKeyNode('', `lock:${key}`).path.startsWith('/0/');
    const keys = Array.from({ length: 2_500 }, (_, index) => `k${index}`).filter(inOneBucket);
    await Promise.all(keys.map((key) => client.holdKey(key)));
    await fixture.client({ prefix: 'other:' }).holdKey('k');
    const pages = await client.listPages();
    expect(pages.flat().sort()).toEqual(keys.sort());
    expect(Math.max(...pages.map((page) => page.length))).toBe(100);
  });

  it('are refused before their paths make the end of the session too large for the server', async () => {
    const client = fixture.client({}, `${fixture.address()}/${'a'.repeat(30_000)}`);
    const holders = await Promise.all(Array.from({ length: 59 }, (_, index) => client.holdKey(`k${index}`)));
    await expect(client.probeKey('one more')).rejects.toThrow('cannot safely keep more than these 59 locks');
    await client.release(holders[0]);
    expect(await client.probeKey('one more')).toBe('granted');
  });
});

describe('the stored format', () => {
  it('is as documented', async () => {
    const [client, admin] = [fixture.client(), await fixture.admin()];
    await client.holdKey('order:1/é', { permits: 2, ttlMs: 9_000, minHoldMs: 20_000, name: 'pay' });
    await client.holdKey('a'.repeat(200), { mode: 'shared' });
    const [short, hashed] = [
      '1/lock:order:1%2F%C3%A9',
      '4/#41965a5710153aab011dd135b98047415e3218a5e8ddd30ae96d2d5a01bb7beb',
    ].map((name) => `${fixture.chroot}/nestjs-locked/${name}`);
    const entry = `x2~${client.clientId},0~0000000000`;
    expect((await admin.call<string[]>('getChildren', short)).sort()).toEqual([
      entry,
      expect.stringMatching(`^${entry}~\\d+~20000$`),
    ]);
    const data = String(await admin.call('getData', `${short}/${entry}`));
    expect(Number(data)).toBe(9_000);
    const bytes = data
      .slice('9000.'.length + 20)
      .match(/.../g)!
      .map(Number);
    expect(JSON.parse(Buffer.from(bytes).toString())).toEqual({ name: 'pay', heldFor: expect.any(Number) });
    expect(await admin.call('getChildren', hashed)).toEqual([`s1~${client.clientId},1~0000000000`]);
    expect(String(await admin.call('getData', hashed))).toBe(`lock:${'a'.repeat(200)}`);
  });

  it('gives tokens that rise with the zxid and stay safe integers', () => {
    const zxids = [1, 2, 2 ** 32, 2 ** 46 - 1, 2 ** 46, 2 ** 46 + 1, 2 ** 52];
    const edges = zxids
      .map((zxid) => computeTokens(zxid, 1_000))
      .map(({ token, tokenCount }) => [token, token + tokenCount - 1]);
    edges.slice(1).forEach(([first], index) => expect(first).toBeGreaterThan(edges[index][1]));
    expect(edges.flat().every(Number.isSafeInteger)).toBe(true);
    expect(edges[0]).toEqual([64, 127]);
    expect(() => computeTokens(2 ** 52 + 2 ** 46, 1)).toThrow('too large');
  });
});
