// Every scenario. The durations keep the default run, which is the first three groups, near twelve minutes.
import { type ImplementationName, OWN_IMPLEMENTATIONS } from './implementations/index.js';
import type { Load } from './job.js';
import {
  requireAtMost,
  compareToBestPeer,
  compareToPreviousRelease,
  compareToSmallerSize,
  limitByNoLockBaseline,
} from './report/targets.js';
import type { Group, Scenario } from './scenario.js';

export const DEFAULT_GROUPS: Group[] = ['network', 'overhead', 'stores'];

const QUORUM_PEERS: ImplementationName[] = [
  'redis-semaphore',
  'redlock',
  'redlock-universal',
  'nest-redlock',
  'nestjs-redlock-universal',
];
const PEERS: ImplementationName[] = [...QUORUM_PEERS, 'ioredfour', 'murlock'];
const RELEASED: ImplementationName[] = ['locked-0.2.0', 'withLock-0.2.0'];

const SERIAL_LOAD: Load = {
  ...{ processes: 1, callers: 1, keys: 'new', keysPerCall: 1, body: 'empty' },
  ...{ ttl: 30_000, wait: 60_000, retryDelayMs: 10, pipelining: false },
};
const DISTINCT_KEYS_LOAD: Load = { ...SERIAL_LOAD, callers: 256, pipelining: true };
const ONE_CALLER_HOT_KEY_LOAD: Load = { ...SERIAL_LOAD, processes: 4, keys: 'one', body: 'counter' };
const HOT_KEY_LOAD: Load = { ...ONE_CALLER_HOT_KEY_LOAD, callers: 16 };
const MULTI_CALLER_TIMER_LOAD: Load = { ...ONE_CALLER_HOT_KEY_LOAD, callers: 4, body: 'timer', bodyMs: 10 };
const ONE_CALLER_TIMER_LOAD: Load = { ...MULTI_CALLER_TIMER_LOAD, processes: 6, callers: 1 };
const HELD_LOCKS_LOAD: Load = { ...DISTINCT_KEYS_LOAD, ttl: 3_000 };
const READER: Partial<Load> = { body: 'reader', options: { mode: 'shared' } };

type ScenarioFactory = (
  name: string,
  description: string,
  load: Load,
  peers: ImplementationName[],
  overrides?: Partial<Scenario>,
) => Scenario;

function createScenarioFactory(group: Group, defaults: Partial<Scenario> = {}): ScenarioFactory {
  return (name, description, load, peers, overrides) => ({
    ...{
      name,
      description,
      group,
      load,
      deployment: 'redis',
      measurement: 'traffic',
      implementations: [...OWN_IMPLEMENTATIONS, ...peers],
      extraImplementations: [],
    },
    ...{ sizes: [0], rounds: 3, seconds: 1, warmUpSeconds: 1, targets: [] },
    ...defaults,
    ...overrides,
  });
}

const defineNetworkScenario = createScenarioFactory('network', { seconds: 1.5 });
/** The key is always requested, so the gap between two bodies is the cost of the lock. */
const defineGapScenario = createScenarioFactory('network', {
  latencyMs: 1,
  seconds: 2,
  columns: ['gap', 'p99', 'rate', 'p50', 'longest', 'requests', 'serverCpu'],
});
const defineOverheadScenario = createScenarioFactory('overhead', { seconds: 1.5 });
const defineStoreScenario = createScenarioFactory('stores');
const defineExtraScenario = createScenarioFactory('more');
const defineScaleScenario = createScenarioFactory('scale', { implementations: ['locked'], rounds: 1 });

const FOLLOWER: Partial<Scenario> = {
  measurement: 'following',
  implementations: ['locked'],
  rounds: 1,
  seconds: 20,
  targets: [requireAtMost('requestRate', 0.2)],
};
/** At ten times the size, each unit may cost twice as much. Quadratic growth would show as 10. */
const LINEAR_GROWTH_TARGETS = {
  timeEach: compareToSmallerSize('timeEach', 2),
  heapEach: compareToSmallerSize('heapEach', 2),
};

export const SCENARIOS: Scenario[] = [
  defineGapScenario(
    'crowd',
    '4 processes of 4 callers, one key, 10 ms bodies, 1 ms of delay each way',
    MULTI_CALLER_TIMER_LOAD,
    ['redis-semaphore', 'redlock', 'ioredfour'],
    {
      seconds: 3,
      extraImplementations: PEERS,
      targets: [compareToBestPeer('gap', 0.5), compareToBestPeer('p99', 0.25)],
    },
  ),
  defineGapScenario(
    'fleet',
    'the same, with 6 processes of 1 caller',
    ONE_CALLER_TIMER_LOAD,
    ['redis-semaphore', 'redlock', 'ioredfour'],
    {
      seconds: 3,
      extraImplementations: PEERS,
      targets: [compareToBestPeer('gap', 0.8), compareToBestPeer('p99', 0.25)],
    },
  ),
  ...Object.entries({ crowd: MULTI_CALLER_TIMER_LOAD, fleet: ONE_CALLER_TIMER_LOAD }).flatMap(([name, load]) => [
    defineGapScenario(
      `replica-${name}`,
      `${name}, where a replica acknowledges every grant`,
      load,
      ['redis-semaphore', 'ioredfour'],
      {
        deployment: 'replicated',
        targets: [compareToBestPeer('gap', 1)],
      },
    ),
    defineGapScenario(`postgres-${name}`, `${name}, on PostgreSQL`, load, ['verrou'], {
      deployment: 'postgres',
      targets: [compareToBestPeer('gap', 1)],
    }),
  ]),
  defineNetworkScenario(
    'cluster',
    '256 callers, a new key each call, on a Cluster of 3 primaries',
    DISTINCT_KEYS_LOAD,
    ['redis-semaphore'],
    {
      deployment: 'cluster',
      warmUpSeconds: 2, // Long enough to have used every slot.
      extraImplementations: ['redlock-universal'],
      targets: [compareToBestPeer('rate', 1.2)],
    },
  ),
  defineNetworkScenario(
    'several-keys',
    '256 callers, 3 new keys each call',
    { ...DISTINCT_KEYS_LOAD, keysPerCall: 3 },
    ['redlock'],
    {
      targets: [compareToBestPeer('rate', 1.5)],
    },
  ),
  defineNetworkScenario(
    'several-keys-wait',
    '1 caller, 3 new keys each call, 1 ms of delay each way',
    { ...SERIAL_LOAD, keysPerCall: 3 },
    ['redlock'],
    {
      ...{ latencyMs: 1, seconds: 0.5, warmUpSeconds: 0.5, columns: ['p50', 'requests'] },
      // The peer takes one round trip, so two would show as 2.
      targets: [compareToBestPeer('p50', 1.25)],
    },
  ),
  defineNetworkScenario(
    'many-apps',
    '20 and 500 apps, one key, 5 ms bodies',
    { ...MULTI_CALLER_TIMER_LOAD, callers: 1, bodyMs: 5 },
    [],
    {
      ...{
        sizes: [20, 500],
        sizeParameter: 'apps',
        rounds: 1,
        seconds: 5,
        warmUpSeconds: 0.5,
        extraImplementations: ['redis-semaphore'],
      },
      columns: ['rate', 'gap', 'p99', 'requests', 'serverCpu'],
      targets: [compareToSmallerSize('rate', 0.8)],
    },
  ),
  defineNetworkScenario('follower', 'an idle `@OnLeader` follower', SERIAL_LOAD, [], FOLLOWER),
  defineNetworkScenario('postgres-follower', 'the same, on PostgreSQL', SERIAL_LOAD, [], {
    ...FOLLOWER,
    deployment: 'postgres',
  }),

  defineOverheadScenario(
    'spread',
    '256 callers, a new key each call, empty body',
    DISTINCT_KEYS_LOAD,
    ['redis-semaphore', 'locked-0.2.0'],
    {
      rounds: 5,
      extraImplementations: [...PEERS, ...RELEASED, 'set-nx'],
      targets: [compareToBestPeer('rate', 2.5), compareToPreviousRelease('rate', 0.95)],
    },
  ),
  defineOverheadScenario('evicting', 'spread, on a Redis that may evict', DISTINCT_KEYS_LOAD, ['redis-semaphore'], {
    deployment: 'evicting',
    seconds: 1,
    targets: [compareToBestPeer('rate', 2)],
  }),
  // At a few hundred calls per second per process, V8 needs seconds to optimize any implementation.
  defineOverheadScenario(
    'hot',
    '4 processes of 16 callers, one key, a body of GET then SET',
    HOT_KEY_LOAD,
    ['redis-semaphore', 'redlock', 'no-lock'],
    {
      warmUpSeconds: 3,
      extraImplementations: PEERS,
      targets: [limitByNoLockBaseline(compareToBestPeer('rate', 2)), compareToBestPeer('p99', 0.1)],
    },
  ),
  defineOverheadScenario(
    'relay',
    'the same, with 4 processes of 1 caller',
    ONE_CALLER_HOT_KEY_LOAD,
    ['redis-semaphore', 'redlock-universal', 'ioredfour'],
    {
      warmUpSeconds: 3,
      extraImplementations: [...PEERS, 'no-lock'],
      targets: [compareToBestPeer('rate', 0.7), compareToBestPeer('p99', 0.33)],
    },
  ),
  defineOverheadScenario(
    'serial',
    '1 caller, a new key each call, empty body',
    SERIAL_LOAD,
    ['redis-semaphore', 'redlock-universal', 'locked-0.2.0'],
    {
      ...{ rounds: 5, seconds: 1, warmUpSeconds: 2, extraImplementations: [...PEERS, ...RELEASED, 'set-nx'] },
      targets: [compareToBestPeer('rate', 0.9), compareToPreviousRelease('rate', 0.95)],
    },
  ),
  // ioredfour and murlock do not renew, so they would lose every lock.
  defineOverheadScenario('held', '10,000 locks held at a ttl of 3 s', HELD_LOCKS_LOAD, ['redis-semaphore'], {
    ...{
      measurement: 'held',
      sizes: [10_000],
      rounds: 1,
      seconds: 10,
      extraImplementations: [...QUORUM_PEERS, 'acquire', 'no-lock'],
    },
    targets: [compareToBestPeer('allRequests', 0.01), requireAtMost('heapEach', 1_500), requireAtMost('lost', 0)],
  }),

  defineStoreScenario('redlock-spread', 'spread, on Redlock with 3 nodes', DISTINCT_KEYS_LOAD, ['redis-semaphore'], {
    deployment: 'redlock',
    extraImplementations: QUORUM_PEERS,
    targets: [compareToBestPeer('rate', 2.2)],
  }),
  defineStoreScenario('postgres-spread', 'spread, on PostgreSQL', DISTINCT_KEYS_LOAD, ['verrou'], {
    deployment: 'postgres',
    targets: [compareToBestPeer('rate', 6.8)],
  }),
  // An attempt costs more on a database, so peers retry less often: every 10 ms would starve their own holder.
  ...(
    [
      ['mysql', 'MySQL', 'verrou'],
      ['mongodb', 'MongoDB', 'insert-one'],
    ] as const
  ).flatMap(([deployment, storeLabel, peer]) => [
    defineStoreScenario(`${deployment}-spread`, `spread, on ${storeLabel}`, DISTINCT_KEYS_LOAD, [peer], {
      deployment,
      targets: [compareToBestPeer('rate', 2)],
    }),
    defineStoreScenario(`${deployment}-hot`, `hot, on ${storeLabel}`, { ...HOT_KEY_LOAD, retryDelayMs: 250 }, [peer], {
      deployment,
      targets: [compareToBestPeer('rate', 2)],
    }),
  ]),

  defineExtraScenario(
    'redlock-hot',
    'hot, on Redlock with 3 nodes',
    { ...HOT_KEY_LOAD, retryDelayMs: 50 },
    QUORUM_PEERS,
    {
      deployment: 'redlock',
      warmUpSeconds: 4,
    },
  ),
  defineExtraScenario('postgres-hot', 'hot, on PostgreSQL', { ...HOT_KEY_LOAD, retryDelayMs: 250 }, ['verrou'], {
    deployment: 'postgres',
    warmUpSeconds: 3,
  }),
  defineExtraScenario('zookeeper-spread', 'spread, on one ZooKeeper', DISTINCT_KEYS_LOAD, [], {
    deployment: 'zookeeper',
  }),
  defineExtraScenario('zookeeper-hot', 'hot, on one ZooKeeper', HOT_KEY_LOAD, [], { deployment: 'zookeeper' }),
  defineExtraScenario(
    'replica-spread',
    'spread, where a replica acknowledges every grant',
    DISTINCT_KEYS_LOAD,
    ['redis-semaphore', 'ioredfour'],
    {
      deployment: 'replicated',
    },
  ),
  defineExtraScenario('delay-spread', 'spread, with 1 ms of delay each way', DISTINCT_KEYS_LOAD, ['redis-semaphore'], {
    latencyMs: 1,
  }),
  defineExtraScenario(
    'permits-spread',
    'spread, with 4 permits a key',
    { ...DISTINCT_KEYS_LOAD, options: { permits: 4 } },
    ['redis-semaphore'],
  ),
  defineExtraScenario(
    'permits-hot',
    'hot, with 4 permits and a body of INCR then DECR',
    { ...HOT_KEY_LOAD, body: 'occupancy', options: { permits: 4 } },
    ['redis-semaphore'],
    { warmUpSeconds: 3 },
  ),
  defineExtraScenario(
    'shared-spread',
    'spread, with shared locks',
    { ...DISTINCT_KEYS_LOAD, options: READER.options },
    [],
  ),
  defineExtraScenario(
    'shared-hot',
    'hot, with 3 processes that read and 1 that writes',
    { ...HOT_KEY_LOAD, roles: [READER, READER, READER] },
    [],
  ),
  defineExtraScenario(
    'reentry',
    'spread, where every call enters its lock a second time',
    { ...DISTINCT_KEYS_LOAD, isReentrant: true },
    [],
  ),
  defineExtraScenario(
    'skewed',
    '4 processes, 800 random arrivals a second on 1,000 keys (Zipf), 5 ms bodies',
    { ...ONE_CALLER_HOT_KEY_LOAD, keys: 'skewed', arrivalsPerSecond: 800, bodyMs: 5 },
    ['redis-semaphore', 'ioredfour'],
    { columns: ['p99', 'p50', 'longest', 'requests', 'serverCpu', 'clientCpu'] },
  ),
  defineExtraScenario(
    'http',
    'whole requests to Nest on Fastify, 64 connections, a new key each; the wait is for the response',
    { ...DISTINCT_KEYS_LOAD, callers: 64, http: true },
    ['redis-semaphore', 'no-lock'],
    { columns: ['rate', 'p50', 'p99', 'longest', 'requests', 'serverCpu'] },
  ),

  defineScaleScenario('scale-held', 'locks held at a ttl of 3 s', HELD_LOCKS_LOAD, [], {
    ...{ measurement: 'held', sizes: [10_000, 100_000], seconds: 4 },
    targets: [
      LINEAR_GROWTH_TARGETS.timeEach,
      LINEAR_GROWTH_TARGETS.heapEach,
      requireAtMost('stall', 50),
      requireAtMost('lost', 0),
    ],
  }),
  defineScaleScenario('scale-waiters', 'callers that wait for one key', SERIAL_LOAD, [], {
    ...{ measurement: 'queue', sizes: [10_000, 100_000], rounds: 3, seconds: 0 },
    targets: [LINEAR_GROWTH_TARGETS.timeEach, LINEAR_GROWTH_TARGETS.heapEach],
  }),
  defineScaleScenario('scale-keys', 'keys in one call, 1 caller', SERIAL_LOAD, [], {
    ...{ sizes: [100, 1_000], sizeParameter: 'keysPerCall', rounds: 3, seconds: 0.5 },
    columns: ['rate', 'timeEach', 'requests', 'serverCpu'],
    targets: [LINEAR_GROWTH_TARGETS.timeEach],
  }),
  defineScaleScenario('scale-calls', 'calls on new keys, and the heap that they leave behind', SERIAL_LOAD, [], {
    ...{ measurement: 'churn', sizes: [100_000, 1_000_000], seconds: 0 },
    targets: [requireAtMost('heapGrowth', 1_000)],
  }),
];
