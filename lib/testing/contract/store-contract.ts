import { connectionCases } from './connection.cases.js';
import { exclusionCases } from './exclusion.cases.js';
import { transferCases, noTransferCases } from './transfer.cases.js';
import { keyCases } from './key.cases.js';
import { leadershipCases } from './leadership.cases.js';
import { leaseCases } from './lease.cases.js';
import { minHoldCases } from './min-hold.cases.js';
import { operationCases } from './operation.cases.js';
import { permitCases } from './permit.cases.js';
import { type Cases, TestFixture, type StoreContractOptions } from './test-fixture.js';
import { exclusiveOnlyCases, sharedCases } from './shared.cases.js';

/** One requirement that every store must meet. */
export interface StoreContractCase {
  readonly name: string;
  /** Rejects if the store fails the case. It uses keys of its own, so cases can run at once. It needs real timers. */
  readonly run: () => Promise<void>;
}

/**
 * The cases that a `LockStore` must pass, for any test runner.
 *
 * @example
 * for (const { name, run } of storeContract({ createStore: () => new MyStore(url) })) test(name, run);
 */
export function storeContract(options: StoreContractOptions): StoreContractCase[] {
  const groups: Record<string, Cases> = {
    connection: connectionCases,
    exclusion: exclusionCases,
    leases: leaseCases,
    keys: keyCases,
    minHold: minHoldCases,
    ...(options.exclusiveOnly
      ? { 'exclusive only': exclusiveOnlyCases }
      : { shared: sharedCases, permits: permitCases }),
    transfer: options.noHandOver ? noTransferCases : transferCases,
    leadership: leadershipCases,
    operations: operationCases,
  };
  return Object.entries(groups).flatMap(([group, cases]) =>
    Object.entries(cases).map(([name, body]) => ({
      name: `${group}: ${name}`,
      run: () => new TestFixture(options).run(body),
    })),
  );
}
