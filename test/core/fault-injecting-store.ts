import type {
  AcquireResult,
  Claim,
  ClaimRequest,
  Grant,
  LockStore,
  StoreConnection,
  StoreContext,
} from 'nestjs-locked';

export type OperationName = 'acquire' | 'renew' | 'release' | 'reassign' | 'hint';

/** The delays and the failure of one operation. */
export interface NetworkFault {
  requestDelayMs?: number;
  responseDelayMs?: number;
  fault?: 'refuse' | 'lose-request' | 'fail-reply' | 'lose-reply' | 'defer';
}

/** A claim's request, and the arguments of one operation. */
export type ClaimCall = ClaimRequest & { minHoldMs: number; tokenCount: number };

const RETRY_LATER: AcquireResult = { status: 'retry-later', retryAfterMs: 100, reason: 'It is starting' };

/** Injects faults between one app and a stateless store. Requests keep their order, as the contract asks; replies do not. */
export class FaultInjectingStore implements LockStore {
  getFault: (operationName: OperationName, call?: ClaimCall) => NetworkFault = () => ({});
  /** Whether to grant the key with the hint, for a second at most, as Redis does. */
  grantsDirectly = false;
  /** The ms that `inspect` takes. */
  inspectDelayMs = 0;
  onGrant?: (call: ClaimCall, grant: Grant) => void;
  onEviction?: (owner: string) => void;
  readonly sentOperations: OperationName[] = [];
  /** The claims that the core has not disposed of. */
  readonly openClaims = new Set<Claim>();
  /** The argument of `close`. */
  abandoned?: boolean;
  private readonly requests: (() => void)[] = [];

  constructor(private readonly store: LockStore) {}

  connect(context: StoreContext): StoreConnection {
    const callsByOwner = new Map<string, ClaimCall>();
    const acquire = (call: ClaimCall, ttlMs: number, onResult: (result: AcquireResult) => void) => {
      callsByOwner.set(call.owner, call);
      const response = inner.createClaim({ ...call, ttlMs }).acquire(call.minHoldMs, call.tokenCount);
      response.then((result) => {
        if (result.status === 'granted') this.onGrant?.(call, result);
        onResult(result);
      });
    };
    const wake = (owner?: string, grant?: Grant) => {
      const call = this.grantsDirectly && callsByOwner.get(owner ?? '');
      if (!call) return this.sendHint(() => context.wake(owner, grant));
      const ttlMs = Math.min(call.ttlMs, 1_000);
      const confirmationDeadline = performance.now() + 0.9 * ttlMs;
      acquire(call, ttlMs, (result) => {
        const grant = result.status === 'granted' ? { ...result, confirmationDeadline } : undefined;
        this.sendHint(() => context.wake(owner, grant));
      });
    };
    const recheck = (owner?: string) => this.sendHint(() => context.recheck(owner));
    const inner = this.store.connect({ ...context, wake, recheck });

    const createClaim = (request: ClaimRequest): Claim => {
      const innerClaim = inner.createClaim(request);
      const describe = (minHoldMs: number, tokenCount = 1) => ({ ...request, minHoldMs, tokenCount });
      const claim: Claim = {
        acquire: (minHoldMs, tokenCount) => {
          const call = describe(minHoldMs, tokenCount);
          return this.forward('acquire', call, (onResult) => acquire(call, call.ttlMs, onResult));
        },
        reassign: (previousOwner, minHoldMs) =>
          this.forward('reassign', describe(minHoldMs), (onResult) =>
            innerClaim.reassign!(previousOwner, minHoldMs).then(onResult),
          ),
        renew: (minHoldMs) =>
          this.forward('renew', describe(minHoldMs), (onResult) => innerClaim.renew(minHoldMs).then(onResult)),
        release: (minHoldMs) =>
          this.forward('release', describe(minHoldMs), (onResult) => {
            callsByOwner.delete(request.owner);
            innerClaim.release(minHoldMs).then(onResult);
          }),
        [Symbol.dispose]: () => void this.openClaims.delete(claim),
      };
      this.openClaims.add(claim);
      return claim;
    };
    return {
      createClaim,
      inspect: (key) => new Promise((resolve) => runAfter(this.inspectDelayMs, () => resolve(inner.inspect(key)))),
      list: (prefix) => inner.list(prefix),
      forceRelease: (key, owner) => {
        runAfter(0, () => this.onEviction?.(owner));
        return inner.forceRelease(key, owner);
      },
      close: (abandoned) => inner.close((this.abandoned = abandoned)),
    };
  }

  private forward<T>(
    operationName: OperationName,
    call: ClaimCall,
    operation: (onResult: (result: T) => void) => unknown,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      const {
        requestDelayMs: requestDelayMs,
        responseDelayMs: responseDelayMs,
        fault,
      } = this.getFault(operationName, call);
      const fail = () => runAfter(responseDelayMs, () => reject(new Error('The connection failed')));
      this.sentOperations.push(operationName);
      if (fault === 'refuse') return fail();
      if (fault === 'lose-request') return;
      if (fault === 'defer') return runAfter(responseDelayMs, () => resolve(RETRY_LATER as T));
      const request = () =>
        operation((result) => {
          if (fault === 'fail-reply') fail();
          else if (!fault) runAfter(responseDelayMs, () => resolve(result));
        });
      this.requests.push(request);
      // A request that arrives is preceded by all earlier ones.
      runAfter(requestDelayMs, () =>
        this.requests.splice(0, this.requests.indexOf(request) + 1).forEach((send) => send()),
      );
    });
  }

  private sendHint(deliver: () => void) {
    const { responseDelayMs: responseDelayMs, fault } = this.getFault('hint');
    if (!fault) runAfter(responseDelayMs, deliver);
  }
}

function runAfter(delayMs: number | undefined, callback: () => void) {
  if (delayMs) setTimeout(callback, delayMs);
  else void Promise.resolve().then(callback);
}
