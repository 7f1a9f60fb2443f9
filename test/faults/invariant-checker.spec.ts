import { checkInvariants } from './invariant-checker.js';
import type { History, Section, FaultRecord } from './history.js';
import { Ledgers } from './ledgers.js';

function createSection(
  startTime: number,
  endTime: number | undefined,
  token: number,
  overrides: Partial<Section> = {},
): Section {
  return { worker: 0, tokens: { key: token }, capacity: 1, startTime, endTime, ...overrides };
}

function checkHistory(sections: Section[], overrides: Partial<History> = {}) {
  const ledgers = new Ledgers().totals;
  const run = { maxIdleMs: Infinity, faultPeriod: { startTime: 0, endTime: 10_000 } };
  return checkInvariants({
    ...run,
    sections,
    faultRecords: [],
    ledgers,
    sqlLedgers: {},
    jobRuns: [],
    outcomes: {},
    incidents: [],
    leakedEntries: [],
    ...overrides,
  });
}

function createFaultRecord(startTime: number, endTime: number, overrides: Partial<FaultRecord> = {}): FaultRecord {
  return { name: 'fault', startTime, endTime, canLoseData: false, isolatedWorkers: [], ...overrides };
}

const reader = { capacity: 'shared' } as const;
const oneOfTwo = { capacity: 2 };
const matchSingleViolation = (text: string) => [expect.stringContaining(text)];

describe('checkInvariants', () => {
  it('accepts sequential holders, concurrent readers, a full semaphore, and a section that never passed assertHeld', () => {
    expect(
      checkHistory([createSection(0, 10, 1), createSection(5, undefined, 0), createSection(10, 20, 2)]).violations,
    ).toEqual([]);
    expect(
      checkHistory([createSection(0, 9, 2, reader), createSection(1, 9, 1, reader), createSection(10, 20, 3)])
        .violations,
    ).toEqual([]);
    expect(checkHistory([createSection(0, 9, 2, oneOfTwo), createSection(1, 9, 1, oneOfTwo)]).violations).toEqual([]);
  });

  it.each([
    ['two holders', [createSection(0, 10, 1), createSection(9, 20, 2)]],
    ['two holders', [createSection(0, 10, 1, { tokens: { other: 1, key: 1 } }), createSection(9, 20, 2)]],
    ['a writer concurrent with a reader', [createSection(0, 10, 1, reader), createSection(9, 20, 2)]],
    ['a writer concurrent with a reader', [createSection(0, 10, 1), createSection(9, 20, 2, reader)]],
    ['more holders than permits', [1, 2, 3].map((token) => createSection(token, 10, token, oneOfTwo))],
    ['a non-increasing token', [createSection(0, 1, 2), createSection(2, 3, 1)]],
    ['a non-increasing token', [createSection(0, 1, 2), createSection(2, 3, 1, reader)]],
    ['repeated tokens', [createSection(0, 1, 1, reader), createSection(2, 3, 1, reader)]],
    [
      'during a transfer',
      [createSection(0, 1, 1), createSection(2, 3, 2), createSection(4, 5, 3, { transferredToken: 1 })],
    ],
    [
      'during a transfer',
      [createSection(0, 1, 1), ...[2, 4].map((at) => createSection(at, at, at, { transferredToken: 1 }))],
    ],
  ])('finds %s', (rule, sections) => {
    expect(checkHistory(sections).violations).toEqual(matchSingleViolation(rule));
  });

  it('tolerates an overlap only if the older holder was isolated for the whole grace period after data loss', () => {
    const sections = [createSection(2_000, 9_000, 1), createSection(6_000, 6_010, 2, { worker: 1 })];
    const checkWithFaults = (...faultRecords: FaultRecord[]) => checkHistory(sections, { faultRecords });
    const loss = createFaultRecord(4_000, 4_010, { canLoseData: true });
    const createIsolation = (startTime: number, endTime: number, worker = 0) =>
      createFaultRecord(startTime, endTime, { isolatedWorkers: [worker] });

    expect(checkWithFaults(loss, createIsolation(3_900, 6_500))).toMatchObject({ violations: [], overlapCount: 1 });
    expect(checkWithFaults(loss, createIsolation(3_900, 4_500), createIsolation(4_400, 5_000)).violations).toEqual([]);
    for (const faultRecords of [
      [loss],
      [createIsolation(3_900, 6_500)],
      [loss, createIsolation(3_900, 6_500, 1)],
      [loss, createIsolation(2_100, 4_500)],
      [loss, createIsolation(3_900, 4_500), createIsolation(5_500, 6_500)],
      [createFaultRecord(1_000, 1_010, { canLoseData: true }), createIsolation(3_900, 6_500)],
    ]) {
      expect(checkWithFaults(...faultRecords).violations).toEqual(matchSingleViolation('two holders'));
    }
  });

  it('finds a key that is idle longer than maxIdleMs while no fault is active', () => {
    const sections = [createSection(0, 10, 1, { endedAt: 2_000 }), createSection(7_000, 7_010, 2, { endedAt: 9_000 })];
    const checkWithFaults = (...faultRecords: FaultRecord[]) =>
      checkHistory(sections, { faultRecords, maxIdleMs: 3_000 });

    expect(checkWithFaults(createFaultRecord(1_000, 3_000))).toMatchObject({
      violations: matchSingleViolation('blocked'),
      longestIdleMs: 4_000,
    });
    expect(checkWithFaults(createFaultRecord(1_000, 4_500))).toMatchObject({ violations: [], longestIdleMs: 2_500 });
  });

  it('fails a run with an incident or a leaked entry', () => {
    expect(checkHistory([], { incidents: ['A call timed out'] }).violations).toEqual(['A call timed out']);
    expect(checkHistory([], { leakedEntries: ['lock:key'] }).violations).toEqual(matchSingleViolation('lock:key'));
  });

  it('fails a run with a lost update in a database', () => {
    const sqlLedgers = { PostgreSQL: { accepted: 5, sum: 5 }, MySQL: { accepted: 5, sum: 4 } };
    expect(checkHistory([], { sqlLedgers }).violations).toEqual(['1 lost updates on the ledger in MySQL']);
  });

  it('counts missed ticks, and fails for a repeated one unless data was lost in between', () => {
    const jobRuns = [0, 500, 500, 2_000].map((tick, index) => ({ tick, time: 100 * index }));
    const faultRecords = [createFaultRecord(120, 130, { canLoseData: true })];
    expect(checkHistory([], { jobRuns })).toMatchObject({ violations: ['The tick 500 ran twice'], missedTickCount: 2 });
    expect(checkHistory([], { jobRuns, faultRecords })).toMatchObject({ violations: [], repeatedTickCount: 1 });
  });

  it('measures the time from a crash to the next grant', () => {
    expect(
      checkHistory([createSection(0, 10, 1, { crashedAt: 15 }), createSection(95, 99, 2)]).takeoverTimesMs,
    ).toEqual([80]);
  });

  it('counts a late write as a lost update only on the unfenced ledger', () => {
    const ledgers = new Ledgers();
    const balances = { fenced: 1, asserted: 1, unfenced: 1 };
    ledgers.read('key', 1);
    ledgers.read('key', 2);
    ledgers.write('key', 1, balances, false);
    ledgers.write('key', 2, balances, true);

    expect(checkHistory([], { ledgers: ledgers.totals })).toMatchObject({
      violations: [],
      lostUpdates: { fenced: 0, asserted: 0, unfenced: 1 },
    });
  });
});
