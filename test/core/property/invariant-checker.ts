import type { Grant, LockHandle } from 'nestjs-locked';
import type { ClaimCall } from '../fault-injecting-store.js';
import type { Call } from './scenario.js';

/** A grant as the store made it. */
interface RecordedGrant extends ClaimCall, Pick<Grant, 'token'> {
  at: number;
  evictedAt?: number;
}

/** One execution of a call. */
export interface Invocation {
  call: Call;
  app: number;
  /** The invocation whose async context it has, from the outside in. */
  ancestors: Invocation[];
  /** Those of them that await it. */
  awaiters: Invocation[];
  calledAt: number;
  enteredAt?: number;
  leftAt?: number;
}

/** A invocation on one of its keys. */
interface KeyHold {
  invocation: Invocation;
  key: string;
  token: number;
  grant: RecordedGrant;
  signal: AbortSignal;
  isRunning: boolean;
}

const isScopeAround = (scope: Invocation, invocation: Invocation) =>
  scope.call.api === 'scope' && invocation.ancestors.includes(scope);

const isInOpenScope = ({ awaiters }: Invocation) =>
  awaiters.some(({ call, leftAt }) => call.api === 'scope' && leftAt === undefined);

/** Observes grants and bodies from outside, and records every violated invariant. */
export class InvariantChecker {
  readonly violations: string[] = [];
  private readonly grants: RecordedGrant[] = [];
  private readonly holds: KeyHold[] = [];

  check(isSatisfied: boolean, rule: string) {
    if (!isSatisfied) this.violations.push(`At ${performance.now()} ms: ${rule}`);
  }

  recordGrant(claim: ClaimCall, grant: Grant) {
    this.grants.push({ ...claim, ...grant, ttlMs: claim.ttlMs, at: performance.now() });
  }

  recordEviction(owner: string) {
    for (const grant of this.grants) if (grant.owner === owner) grant.evictedAt ??= performance.now();
  }

  recordBodyStart(invocation: Invocation, lock: LockHandle) {
    invocation.enteredAt = performance.now();
    const { signal } = lock;
    this.check(!signal.aborted, 'a body starts on a live lock');
    for (const key of new Set(invocation.call.keys)) {
      const token = lock.fencingTokenOf(key);
      const grant = this.grants.find((g) => g.key === key && g.token <= token && token < g.token + g.tokenCount);
      if (!grant) return this.check(false, `the token of ${key} comes from the store`);
      const hold = { invocation: invocation, key, token, grant, signal, isRunning: true };
      const earlier = this.holds.filter((other) => other.key === key);
      const sameHolder = earlier.filter((other) => other.token === token);
      if (sameHolder.length > 0) this.checkReentry(hold, sameHolder);
      else this.checkNewHolder(hold, earlier);
      this.checkExclusion(hold, earlier);
      this.holds.push(hold);
    }
  }

  recordBodyEnd(invocation: Invocation) {
    invocation.leftAt = performance.now();
    for (const hold of this.holds.filter((hold) => hold.invocation === invocation)) {
      const { evictedAt = Infinity, ttlMs } = hold.grant;
      hold.isRunning = false;
      this.check(hold.signal.aborted || performance.now() < evictedAt + ttlMs, 'an evicted holder is told');
    }
  }

  private checkReentry({ invocation: invocation, key, grant }: KeyHold, sameHolder: KeyHold[]) {
    const isAwaitingHolder = (other: KeyHold) =>
      invocation.awaiters.includes(other.invocation) && other.invocation.call.api === 'withLock';
    const isRetained = (other: KeyHold) =>
      !other.isRunning && invocation.awaiters.some((scope) => isScopeAround(scope, other.invocation));
    const mayReenter = invocation.call.api === 'withLock' && invocation.call.options.reentrant !== false;
    const admitted = (mayReenter && sameHolder.some(isAwaitingHolder)) || sameHolder.some(isRetained);
    this.check(admitted, `only a call that its holder awaits shares the token of ${key}`);
    if (grant.mode === 'shared') return this.check(invocation.call.options.mode === 'shared', 'no write under a read');
    const concurrentBranches = sameHolder.filter(
      (other) => other.isRunning && !other.signal.aborted && !isAwaitingHolder(other),
    );
    this.check(concurrentBranches.length === 0, `branches exclude each other on ${key}`);
  }

  private checkNewHolder({ invocation: invocation, key, token, grant }: KeyHold, earlier: KeyHold[]) {
    const { mode = 'exclusive', permits = 1, ttl = grant.ttlMs, minHold = 0 } = invocation.call.options;
    const hasOwnOptions =
      mode === grant.mode && permits === grant.permits && ttl === grant.ttlMs && minHold === grant.minHoldMs;
    this.check(hasOwnOptions, `the lease on ${key} has the caller's terms`);
    if (mode === 'shared' || permits > 1 || grant.evictedAt !== undefined) return;
    for (const other of earlier) {
      const { at, minHoldMs: minHold, evictedAt } = other.grant;
      this.check(other.token < token, `the tokens of ${key} rise`);
      this.check(evictedAt !== undefined || performance.now() >= at + minHold, `minHold keeps others from ${key}`);
    }
  }

  private checkExclusion(hold: KeyHold, earlier: KeyHold[]) {
    // A scope hears of a loss through the call that took the key. One that only re-entered it has been released.
    const isRetained = (s: KeyHold) =>
      isInOpenScope(s.invocation) && !earlier.some(({ token, signal }) => token === s.token && signal.aborted);
    const holders = [hold, ...earlier].filter(
      (s) => (s.isRunning || isRetained(s)) && !s.signal.aborted && s.grant.evictedAt === undefined,
    );
    if (holders.every(({ grant }) => grant.mode === 'shared')) return;
    const count = new Set(holders.map(({ token }) => token)).size;
    const areCompatible = holders.every(({ grant }) => grant.mode === 'exclusive' && count <= grant.permits);
    this.check(areCompatible, `the ${count} holders of ${hold.key} fit together`);
  }
}
