// The types shared by the parent process, the workers and the implementations.
import type { WaitingLockOptions } from 'nestjs-locked';
import type { ImplementationName } from './implementations/index.js';

/** The calls of a scenario. */
export interface Load {
  processes: number;
  /** The apps of all processes together, each with its own connections. By default each process has one. */
  apps?: number;
  /** The callers of each app. Each makes one call after another. */
  callers: number;
  /** Poisson arrivals per second. Replaces `callers`. */
  arrivalsPerSecond?: number;
  keys: 'new' | 'one' | 'skewed';
  keysPerCall: number;
  body: 'empty' | 'gated' | 'timer' | 'counter' | 'reader' | 'occupancy';
  bodyMs?: number;
  options?: Pick<WaitingLockOptions, 'mode' | 'permits'>;
  /** Overrides for the first processes, by process index. */
  roles?: Partial<Load>[];
  /** Every call takes its own lock a second time. */
  isReentrant?: boolean;
  /** Bodies outlast `ttl`, so the implementation must renew. */
  needsRenewal?: boolean;
  /** The method is an `@OnLeader` one, and the first process leads. */
  usesLeaderElection?: boolean;
  /** The calls are HTTP requests from a further process. */
  http?: boolean;
  /** Whether each call's wait is recorded. */
  timed?: boolean;
  ttl: number;
  wait: number;
  /** The delay between the attempts of a polling peer. */
  retryDelayMs: number;
  /** Whether peers turn on the auto-pipelining of ioredis. */
  pipelining: boolean;
}

/** Where the locks are kept. */
export interface Address {
  store: 'redis' | 'cluster' | 'redlock' | 'postgres' | 'mysql' | 'mongodb' | 'zookeeper';
  urls: string[];
  /** How many Redis replicas must acknowledge a grant. */
  replicas?: number;
}

/** The work of one process. */
export interface Job extends Load, Address {
  contender: ImplementationName;
  /** The process's number, from 0. */
  index: number;
  /** The Redis that bodies work on. */
  dataUrl: string;
  /** Where the HTTP server listens, for the process that sends it requests. */
  port?: number;
}

/** One caller's call in progress. Implementations pass it to the body. */
export interface Caller {
  index: number;
  id: string;
  /** The `performance.now()` at which the call began. */
  startTime: number;
  /** Whether the body has begun. */
  hasEntered: boolean;
  /** Whether a call that re-enters is in its outer lock. */
  isNested: boolean;
}

export type Body = (caller: Caller) => void | Promise<void>;

/** Runs `body(caller)` under the lock `job:<id>`. */
export type Run = (id: string, caller: Caller) => Promise<unknown>;

/** The `open` export of every file in implementations/ and peers/. */
export type Open = (job: Job, body: Body) => Run | Promise<Run>;
