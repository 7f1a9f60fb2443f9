import { checkInvariants } from './invariant-checker.js';
import { runFaultTest } from './harness.js';
import { startRedisFixture } from './fixtures/redis.js';

const TEST_TIMEOUT_MS = 240_000;
const RUN_OPTIONS = { seed: 1, leaseProfile: 'short', durationMs: 0, maxDelayMs: 1_000 } as const;

describe('a short run of the fault harness on Redis', () => {
  it(
    'violates no invariant under every kind of fault',
    async () => {
      const history = await runFaultTest(startRedisFixture, RUN_OPTIONS);

      expect(checkInvariants(history).violations).toEqual([]);
      expect(new Set(history.faultRecords.map(({ name }) => name)).size).toBe(16);
      expect(new Set(history.sections.map(({ capacity }) => capacity))).toEqual(new Set([1, 3, 'shared']));
      expect(history.outcomes['transferred']).toBeGreaterThan(0);
      expect(history.jobRuns.length).toBeGreaterThan(0);
      expect(history.ledgers.fenced.accepted).toBeGreaterThan(0);
      expect(Object.values(history.sqlLedgers).map(({ accepted }) => accepted > 0)).toEqual([true, true]);
    },
    TEST_TIMEOUT_MS,
  );

  it.each([
    ['grants a held key', ['two holders', 'more holders than permits', 'a writer concurrent with a reader']],
    ['repeats its tokens', ['repeated tokens', 'a non-increasing token']],
  ] as const)(
    'detects a store that %s',
    async (defect, rules) => {
      const { violations } = checkInvariants(
        await runFaultTest(startRedisFixture, { ...RUN_OPTIONS, durationMs: 3_000, nameFilters: [], defect }),
      );

      expect(rules.filter((rule) => !violations.some((violation) => violation.includes(rule)))).toEqual([]);
    },
    TEST_TIMEOUT_MS,
  );
});
