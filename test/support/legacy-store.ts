import type { AcquireResult, LockStore } from 'nestjs-locked';

/** Adapts a store of release 0.1.0, whose operations take a claim record and a callback object, to today's contract. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- that release's types are not installed
export function adaptLegacyStore(store: any): LockStore {
  return {
    connect(context) {
      const connection = store.connect(context);
      return {
        createClaim(request) {
          const send = <T>(method: string, minHold: number, tokens = 1) => {
            const claim = { ...request, ttl: request.ttlMs, waits: request.joinsQueue, minHold, tokens };
            return new Promise<T>((resolve, reject) => connection[method](claim, { resolve, reject }));
          };
          return {
            acquire: async (minHoldMs, tokenCount) => {
              const result = await send<AcquireResult & { tokens?: number }>('acquire', minHoldMs, tokenCount);
              return result.status === 'granted' ? { ...result, tokenCount: result.tokens! } : result;
            },
            renew: (minHoldMs) => send('renew', minHoldMs),
            release: (minHoldMs) => send('release', minHoldMs),
            [Symbol.dispose]() {},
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
