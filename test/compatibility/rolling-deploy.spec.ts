// A process of a past release and one of the working tree share locks, as they do in a rolling deploy or a rollback.
import { rm } from 'node:fs/promises';
import { buildRelease, buildWorkingTree, type ReleaseVersion } from '../../tools/builds.js';
import { startAll, stopAll } from '../../tools/servers/server-process.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import { type App, type Pod, startPod } from './pod.js';
import { type Deployment, DEPLOYMENT_FACTORIES, type StoreName } from './stores.js';
import {
  type AppSection,
  countOwnerChanges,
  countSections,
  findTokenRegressions,
  getMaxConcurrency,
  saturateKey,
} from './workload.js';

const WORKING_TREE = 'working tree';
type BuildName = ReleaseVersion | typeof WORKING_TREE;

/** Two builds that share a namespace of `store`. `firstBuild` initializes it before `secondBuild` connects. */
interface Pairing {
  store: StoreName;
  firstBuild: BuildName;
  secondBuild: BuildName;
}

const BUILD_NAMES: BuildName[] = ['0.1.0', '0.2.0', WORKING_TREE];
const STORE_NAMES = Object.keys(DEPLOYMENT_FACTORIES) as StoreName[];
const STORES_BY_RELEASE: Record<ReleaseVersion, StoreName[]> = {
  '0.1.0': ['Redis', 'Sentinel', 'Cluster', 'Redlock', 'PostgreSQL', 'ZooKeeper'],
  '0.2.0': STORE_NAMES,
};

const INITIAL_KEY = 'initial';
const SHARED = { mode: 'shared' } as const;
const MIN_HOLD_MS = 400;
/** Longer than the test timeout, so that it cannot elapse during a test. */
const LONG_DURATION_MS = 120_000;
/** Below the default `ttl`, and below the session timeout, which limits a lease on ZooKeeper. */
const CUSTOM_TTL_MS = 9_000;
const MIN_SECTION_COUNT = 18;

let workingTreeDirectory: string | undefined;
let pods: Pod[] = [];
let deployments: Deployment[] = [];
const fixtures = new Map<string, ReturnType<typeof createFixture>>();

beforeAll(async () => {
  const build = async (name: BuildName) =>
    name === WORKING_TREE ? (workingTreeDirectory = await buildWorkingTree()) : buildRelease(name);
  // Both must settle before a failure is reported, or afterAll could not stop the processes of the other.
  const startups = [
    startAll<Deployment>(STORE_NAMES.map((name) => DEPLOYMENT_FACTORIES[name]())).then((all) => (deployments = all)),
    startAll(BUILD_NAMES.map(async (name) => startPod(await build(name)))).then((all) => (pods = all)),
  ];
  await Promise.allSettled(startups);
  await Promise.all(startups);
}, 240_000);

afterAll(async () => {
  await stopAll([...pods, ...deployments]);
  if (workingTreeDirectory) await rm(workingTreeDirectory, { recursive: true });
});

/** Creates an app of each build. The first app holds `INITIAL_KEY` before the second is created. */
async function createFixture({ store, firstBuild, secondBuild }: Pairing) {
  const podIndexes = [firstBuild, secondBuild].map((name) => BUILD_NAMES.indexOf(name));
  const config = await deployments[STORE_NAMES.indexOf(store)].createNamespace(`pods${podIndexes.join('')}`);
  const createApp = (index: number) => pods[podIndexes[index]].createApp(config);
  const firstApp = await createApp(0);
  await firstApp.acquire(INITIAL_KEY);
  return { apps: [firstApp, await createApp(1)], createApp };
}

function getFixture(pairing: Pairing) {
  const id = JSON.stringify(pairing);
  if (!fixtures.has(id)) fixtures.set(id, createFixture(pairing));
  return fixtures.get(id)!;
}

/** Runs `check` twice, with the builds swapped. `direction` is the index of `a` in the fixture, for use in keys. */
async function runInBothDirections(pairing: Pairing, check: (a: App, b: App, direction: number) => Promise<void>) {
  const { apps } = await getFixture(pairing);
  await Promise.all([check(apps[0], apps[1], 0), check(apps[1], apps[0], 1)]);
}

/** Redlock supports neither readers nor permits, and its waiter order is best effort. */
const excludeRedlock = (pairings: Pairing[]) => pairings.filter(({ store }) => store !== 'Redlock');

const waitForWaiterCount = (app: App, key: string, count: number) =>
  waitUntil(async () => (await app.inspect(key)).waiting === count);

/** Starts an acquisition that the test awaits later. A rejection before then is not reported as unhandled. */
function startAcquire(app: App, ...args: Parameters<App['acquire']>) {
  const acquisition = app.acquire(...args);
  acquisition.catch(() => {});
  return acquisition;
}

/** Does not require sections of both apps, because a key saturated beside release 0.1.0 may stay with one of them. */
const isSampleComplete = (sections: AppSection[]) => sections.length >= MIN_SECTION_COUNT;

describe.each(['0.1.0', '0.2.0'] as const)('release %s and the working tree', (release) => {
  const pairings = STORES_BY_RELEASE[release].flatMap((store): Pairing[] => [
    { store, firstBuild: release, secondBuild: WORKING_TREE },
    { store, firstBuild: WORKING_TREE, secondBuild: release },
  ]);

  it.concurrent.each(pairings)('$store, $firstBuild first: a lock survives the start of the other', async (pairing) => {
    const { apps } = await getFixture(pairing);
    expect(await apps[1].tryAcquire(INITIAL_KEY)).toBeNull();
    expect((await apps[0].inspect(INITIAL_KEY)).holders).toHaveLength(1);
  });

  it.concurrent.each(pairings)('$store, $firstBuild first: a waiter acquires next, with a higher token', (pairing) =>
    runInBothDirections(pairing, async (a, b, direction) => {
      const key = `order:{é ${direction}}/1`;
      const lock = await a.acquire(key);
      expect(await b.tryAcquire(key)).toBeNull();
      expect((await b.inspect(key)).holders).toMatchObject([{ owner: (await a.inspect(key)).holders[0].owner }]);

      const acquisition = startAcquire(b, key);
      await waitForWaiterCount(b, key, 1);
      await a.release(lock);
      const nextLock = await acquisition;
      expect(nextLock.token).toBeGreaterThan(lock.token);
      await b.release(nextLock);
    }),
  );

  it.concurrent.each(pairings)('$store, $firstBuild first: minHold excludes the other until it elapses', (pairing) =>
    runInBothDirections(pairing, async (a, b, direction) => {
      const key = `job:${direction}`;
      const lock = await a.acquire(key, { minHold: MIN_HOLD_MS });
      await a.release(lock);
      const nextLock = await b.acquire(key);
      // Servers round times to whole milliseconds.
      expect(nextLock.grantTimeMs - lock.requestTimeMs).toBeGreaterThan(MIN_HOLD_MS - 2);
      expect(nextLock.token).toBeGreaterThan(lock.token);
      await b.release(nextLock);
    }),
  );

  it.concurrent.each(excludeRedlock(pairings))('$store, $firstBuild first: readers exclude only writers', (pairing) =>
    runInBothDirections(pairing, async (a, b, direction) => {
      const key = `document:${direction}`;
      const readLocks = [await a.acquire(key, SHARED), await b.acquire(key, { ...SHARED, wait: 0 })];
      await b.release(readLocks[1]);
      expect(await b.tryAcquire(key)).toBeNull();
      await a.release(readLocks[0]);

      const writeLock = await b.acquire(key);
      expect(writeLock.token).toBeGreaterThan(Math.max(...readLocks.map(({ token }) => token)));
      expect(await a.tryAcquire(key, SHARED)).toBeNull();
      await b.release(writeLock);
      expect((await a.acquire(key, SHARED)).token).toBeGreaterThan(writeLock.token);
    }),
  );

  it.concurrent.each(excludeRedlock(pairings))(
    '$store, $firstBuild first: permits share one limit',
    async (pairing) => {
      const options = { permits: 2 };
      await runInBothDirections(pairing, async (a, b, direction) => {
        const key = `seats:${direction}`;
        const permit = await a.acquire(key, options);
        await b.acquire(key, { ...options, wait: 0 });
        expect([await a.tryAcquire(key, options), await b.tryAcquire(key, options)]).toEqual([null, null]);
        await a.release(permit);
        await b.acquire(key, options);
        expect(await a.tryAcquire(key, options)).toBeNull();
      });

      const { sections } = await saturateKey((await getFixture(pairing)).apps, 'pool', isSampleComplete, options);
      expect(getMaxConcurrency(sections)).toBeLessThanOrEqual(options.permits);
      expect(new Set(sections.map(({ token }) => token)).size).toBe(sections.length);
    },
  );

  it.concurrent.each(pairings)(
    '$store, $firstBuild first: sections never overlap, and tokens rise',
    async (pairing) => {
      const { sections } = await saturateKey((await getFixture(pairing)).apps, 'contended', isSampleComplete);
      expect(countOwnerChanges(sections)).toBeGreaterThan(0);
      expect(getMaxConcurrency(sections)).toBe(1);
      expect(findTokenRegressions(sections)).toEqual([]);
    },
  );
});

// Release 0.1.0 has no tickets or holder names, and waiter order is not kept between it and later releases.
describe('release 0.2.0 and the working tree share', () => {
  const pairings = STORE_NAMES.map((store): Pairing => ({ store, firstBuild: '0.2.0', secondBuild: WORKING_TREE }));

  describe('holder records', () => {
    it.concurrent.each(pairings)("$store: inspect and list show the other's lock", (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `inspected:${direction}:é`;
        const name = 'Örders.pay <id> "1"';
        const lock = await a.acquire(key, { name, ttl: CUSTOM_TTL_MS });
        const { holders } = await b.inspect(key);
        expect(holders).toMatchObject([{ owner: (await a.inspect(key)).holders[0].owner, name }]);
        expectCustomLease(holders[0]);
        expect(await b.list(`inspected:${direction}:`)).toEqual([key]);
        await a.release(lock);
      }),
    );

    it.concurrent.each(pairings)("$store: forceRelease aborts the other's lock", (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `evicted:${direction}`;
        // The holder detects the loss at its next renewal at the latest, so the ttl bounds the duration of the test.
        const lock = await a.acquire(key, { ttl: 6_000 });
        expect(await b.forceRelease(key, (await b.inspect(key)).holders[0].owner)).toBe(true);
        const nextLock = await b.acquire(key);
        expect(nextLock.token).toBeGreaterThan(lock.token);
        await waitUntil(() => a.isAborted(lock));
        await b.release(nextLock);
      }),
    );
  });

  describe('waiter records', () => {
    it.concurrent.each(pairings)('$store: a waiter is counted, and is granted its own name and ttl', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `queued:${direction}`;
        const name = 'Wäiter.run 2';
        const lock = await a.acquire(key, { name: 'holder' });
        const acquisition = startAcquire(b, key, { name, ttl: CUSTOM_TTL_MS });
        await waitForWaiterCount(a, key, 1);
        await a.release(lock);
        const nextLock = await acquisition;
        await waitForWaiterCount(a, key, 0);
        const { holders } = await a.inspect(key);
        expect(holders).toMatchObject([{ name }]);
        expectCustomLease(holders[0]);
        await b.release(nextLock);
      }),
    );

    it.concurrent.each(excludeRedlock(pairings))('$store: waiters are granted in arrival order', async (pairing) => {
      // An app queues only its first exclusive waiter in the store, so each waiter needs its own app.
      const { createApp } = await getFixture(pairing);
      const extraApps = [await createApp(0), await createApp(1)];
      await runInBothDirections(pairing, async (a, b, direction) => {
        const key = `fifo:${direction}`;
        const lock = await a.acquire(key);
        const acquisitions = [];
        for (const app of [b, extraApps[direction], extraApps[1 - direction]]) {
          const acquisition = app.acquire(key).then((nextLock) => app.release(nextLock).then(() => nextLock));
          acquisition.catch(() => {});
          await waitForWaiterCount(a, key, acquisitions.push(acquisition));
        }
        await a.release(lock);
        expect(findTokenRegressions([lock, ...(await Promise.all(acquisitions))])).toEqual([]);
      });
    });

    it.concurrent.each(excludeRedlock(pairings))('$store: a queued writer blocks new readers', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `queued-writer:${direction}`;
        const readLock = await a.acquire(key, SHARED);
        const acquisition = startAcquire(b, key);
        await waitForWaiterCount(a, key, 1);
        expect(await a.tryAcquire(key, SHARED)).toBeNull();
        await a.release(readLock);
        await b.release(await acquisition);
      }),
    );

    it.concurrent.each(excludeRedlock(pairings))('$store: queued readers and permits keep their capacity', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        for (const [index, options] of [SHARED, { permits: 2 }].entries()) {
          const key = `capacity:${direction}:${index}`;
          const locks =
            options === SHARED
              ? [await a.acquire(key)]
              : [await a.acquire(key, options), await a.acquire(key, options)];
          const acquisitions = [startAcquire(b, key, options), startAcquire(b, key, options)];
          await waitForWaiterCount(a, key, 2);
          for (const lock of locks) await a.release(lock);
          await Promise.all(acquisitions);
          expect((await a.inspect(key)).holders).toHaveLength(2);
          expect((await a.tryAcquire(key, options)) !== null).toBe(options === SHARED);
        }
      }),
    );
  });

  describe('tickets', () => {
    it.concurrent.each(pairings)('$store: a ticket is resumed once, ahead of a waiter', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const keys = [`ticket:${direction}:a`, `ticket:${direction}:é`];
        const name = 'Expört.run';
        const lock = await a.acquire(keys, { name });
        const ticket = await a.transfer(lock, LONG_DURATION_MS);
        for (const key of keys) expect(await b.tryAcquire(key)).toBeNull();
        const acquisition = startAcquire(a, keys[0]);
        await waitForWaiterCount(b, keys[0], 1);

        const resumedLock = await b.resume(ticket);
        expect(resumedLock.keys).toEqual(keys);
        for (const key of keys) expect((await a.inspect(key)).holders).toMatchObject([{ name }]);
        for (const app of [a, b]) await expect(app.resume(ticket)).rejects.toThrow('LockLostError');
        await b.release(resumedLock);
        expect(resumedLock.token).toBeGreaterThan(lock.token);
        await a.release(await acquisition);
      }),
    );

    it.concurrent.each(pairings)('$store: a ticket carries minHold', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `ticket-min-hold:${direction}`;
        const ticket = await a.transfer(await a.acquire(key, { minHold: LONG_DURATION_MS }), LONG_DURATION_MS);
        await b.release(await b.resume(ticket));
        expect([await a.tryAcquire(key), await b.tryAcquire(key)]).toEqual([null, null]);
      }),
    );

    it.concurrent.each(excludeRedlock(pairings))('$store: a ticket carries the mode and permits', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        for (const [index, options] of [SHARED, { permits: 2 }].entries()) {
          const key = `ticket-capacity:${direction}:${index}`;
          await b.resume(await a.transfer(await a.acquire(key, options), LONG_DURATION_MS));
          expect(await a.tryAcquire(key, options)).not.toBeNull();
          expect((await a.tryAcquire(key, options)) !== null).toBe(options === SHARED);
        }
      }),
    );

    it.concurrent.each(pairings)('$store: an expired ticket frees the key and cannot be resumed', (pairing) =>
      runInBothDirections(pairing, async (a, b, direction) => {
        const key = `ticket-expired:${direction}`;
        const lock = await a.acquire(key, { ttl: LONG_DURATION_MS });
        const ticket = await a.transfer(lock, 1_500);
        const nextLock = await b.acquire(key);
        expect(nextLock.token).toBeGreaterThan(lock.token);
        await b.release(nextLock);
        await expect(b.resume(ticket)).rejects.toThrow('LockLostError');
      }),
    );
  });

  // Sequential, because CPU contention between the cases would skew the shares.
  describe('a saturated key', () => {
    const MIN_OWNER_CHANGE_COUNT = 12;
    const MIN_GRANT_SHARE = 0.15;

    it.each(pairings)('$store: neither build starves', async (pairing) => {
      const { apps } = await getFixture(pairing);
      const isComplete = (sections: AppSection[]) => countOwnerChanges(sections) >= MIN_OWNER_CHANGE_COUNT;
      const { sections, saturatedSections } = await saturateKey(apps, 'saturated', isComplete);
      for (const appIndex of apps.keys()) {
        expect(countSections(saturatedSections, appIndex) / saturatedSections.length).toBeGreaterThan(MIN_GRANT_SHARE);
      }
      expect(getMaxConcurrency(sections)).toBe(1);
      expect(findTokenRegressions(sections)).toEqual([]);
    });
  });
});

/** Asserts that `holder` was granted a lease of `CUSTOM_TTL_MS` during the current test. */
function expectCustomLease({ expiresIn, heldFor }: { expiresIn: number; heldFor?: number }) {
  expect(expiresIn).toBeGreaterThan(CUSTOM_TTL_MS / 10);
  expect(expiresIn).toBeLessThanOrEqual(CUSTOM_TTL_MS + 1);
  expect(heldFor).toBeGreaterThanOrEqual(0);
  expect(heldFor).toBeLessThan(LONG_DURATION_MS);
}
