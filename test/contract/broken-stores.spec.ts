import 'reflect-metadata';
import { MemoryLockStore } from 'nestjs-locked';
import type { AcquireResult, Claim, ClaimRequest, LockStore, StoreConnection } from 'nestjs-locked/store';
import { storeContract } from 'nestjs-locked/testing';

/** Returns the methods that replace those of a correct claim. */
type Defect = (claim: Claim, request: ClaimRequest, connection: StoreConnection) => Partial<Claim>;

function overrideClaims(defect: Defect, store: LockStore = new MemoryLockStore()): LockStore {
  return {
    connect(context) {
      const connection = store.connect(context);
      return {
        createClaim(request) {
          const claim = connection.createClaim(request);
          return {
            acquire: (minHoldMs, tokenCount) => claim.acquire(minHoldMs, tokenCount),
            renew: (minHoldMs) => claim.renew(minHoldMs),
            release: (minHoldMs) => claim.release(minHoldMs),
            [Symbol.dispose]: () => claim[Symbol.dispose](),
            ...defect(claim, request, connection),
          };
        },
        inspect: (key) => connection.inspect(key),
        list: (prefix) => connection.list(prefix),
        forceRelease: (key, owner) => connection.forceRelease(key, owner),
        close: (hasAbandonedLeases) => connection.close(hasAbandonedLeases),
      };
    },
  };
}

function overrideRequests(getOverrides: (key: string) => Partial<ClaimRequest>): LockStore {
  return overrideClaims((_claim, request, connection) => {
    const claim = connection.createClaim({ ...request, ...getOverrides(request.key) });
    return {
      acquire: (minHoldMs, tokenCount) => claim.acquire(minHoldMs, tokenCount),
      release: (minHoldMs) => claim.release(minHoldMs),
    };
  });
}

function dropWakeHints(store: LockStore): LockStore {
  return { connect: (context) => store.connect({ ...context, wake: () => {} }) };
}

const SYNCHRONOUS_RESULT = {
  then: (resolve: (result: AcquireResult) => void) => resolve({ status: 'busy' }),
} as PromiseLike<AcquireResult>;

const BROKEN_STORES: [defect: string, caseName: string, store: LockStore][] = [
  ['excludes nothing across apps', 'bodies never overlap', { connect: (app) => new MemoryLockStore().connect(app) }],
  ['settles synchronously', 'does not settle before', overrideClaims(() => ({ acquire: () => SYNCHRONOUS_RESULT }))],
  [
    'repeats a token',
    'tokens of a grant are never given again',
    overrideClaims((claim) => ({
      acquire: async (minHoldMs) => ({ ...(await claim.acquire(minHoldMs, 1)), tokenCount: 1e9 }),
    })),
  ],
  [
    'recreates a lease to renew it',
    'renew never recreates',
    overrideClaims((claim) => ({
      renew: async (minHoldMs) => (await claim.acquire(minHoldMs, 1)).status === 'granted',
    })),
  ],
  [
    'releases any holder of the key',
    'only the owner',
    overrideClaims((_claim, { key }, connection) => ({
      release: async () => connection.forceRelease(key, (await connection.inspect(key)).holders[0]?.owner),
    })),
  ],
  [
    'reports a renewal without renewing',
    'the watchdog keeps a lock',
    overrideClaims(() => ({ renew: async () => true })),
  ],
  [
    'releases on dispose',
    'disposing of a claim',
    overrideClaims((claim) => ({ [Symbol.dispose]: () => void Promise.resolve(claim.release(0)) })),
  ],
  [
    'releases only through the claim that acquired',
    'a second claim for a disposed owner',
    overrideClaims((claim) => {
      let hasAcquired = false;
      return {
        acquire(minHoldMs, tokenCount) {
          hasAcquired = true;
          return claim.acquire(minHoldMs, tokenCount);
        },
        release: async (minHoldMs) => hasAcquired && claim.release(minHoldMs),
      };
    }),
  ],
  ['never ends a lease', 'a lease that is not renewed ends', overrideRequests(() => ({ ttlMs: Infinity }))],
  ['has no queue', 'served in their order', overrideRequests(() => ({ joinsQueue: false }))],
  [
    'ignores minHold',
    'one runs',
    overrideClaims((claim) => ({
      acquire: (_minHoldMs, tokenCount) => claim.acquire(0, tokenCount),
      release: () => claim.release(0),
    })),
  ],
  ['truncates a key at a NUL', 'any text is a key', overrideRequests((key) => ({ key: key.split('\0')[0] }))],
  ['lets writers share', 'never runs beside a reader', overrideRequests(() => ({ mode: 'shared' }))],
  ['miscounts permits', 'exactly that many', overrideRequests(() => ({ permits: 4 }))],
  ['wakes no waiter', 'a release wakes the next waiter', dropWakeHints(new MemoryLockStore())],
];

describe('the contract cases fail a store that', () => {
  for (const [defect, caseName, store] of BROKEN_STORES) {
    test.concurrent(defect, async () => {
      const cases = storeContract({ createStore: () => store, patience: 1_000 });
      const [{ run }] = cases.filter(({ name }) => name.includes(caseName));
      await expect(run()).rejects.toMatchObject({ name: expect.stringMatching(/^(Assertion|LockBusy)Error$/) });
    });
  }
});
