// Replays generated operation sequences against a store and against `KeyState`, the specification, and compares them.
// MODEL_RUNS sets the number of sequences, and MODEL_SEED selects other ones.
import { randomUUID } from 'node:crypto';
import * as fc from 'fast-check';
import { createKeyData, KeyState, WAITER_TIMEOUT_MS } from 'nestjs-locked/store';
import type { StoreContractOptions } from 'nestjs-locked/testing';
import { DirectClient, type TestClaim } from '../../lib/testing/contract/direct-client.js';

const RUN_COUNT = Number(process.env.MODEL_RUNS ?? 25);
const SEED = Number(process.env.MODEL_SEED ?? 1);
const TTL_MS = 600_000;

type Operation =
  | { type: 'acquire'; client: number; lock: Pick<TestClaim, 'mode' | 'permits' | 'joinsQueue'> }
  | { type: 'renew' | 'forceRelease' | 'reassign' | 'reacquire'; index: number }
  | { type: 'release'; index: number; minHoldMs: number };

function createSequenceArbitrary({ exclusiveOnly, bestEffortOrder, noHandOver }: StoreContractOptions) {
  const plain = { mode: 'exclusive', permits: 1 } as const;
  const others = [
    { mode: 'shared', permits: 1 },
    { mode: 'exclusive', permits: 2 },
    { mode: 'exclusive', permits: 3 },
  ] as const;
  const kinds = exclusiveOnly ? fc.constant([plain]) : fc.subarray([plain, ...others], { minLength: 1 });
  return kinds.chain((allowedKinds) => {
    const lock = fc
      .tuple(fc.constantFrom(...allowedKinds), fc.constantFrom(true, true, false))
      .map(([kind, joinsQueue]) => ({ ...kind, joinsQueue: joinsQueue && !bestEffortOrder }));
    const index = fc.nat(7);
    const types = ['renew', 'forceRelease', 'reacquire', ...(noHandOver ? [] : ['reassign'])];
    const operation = fc.oneof(
      { weight: 5, arbitrary: fc.record({ type: fc.constant('acquire'), client: fc.nat(1), lock }) },
      {
        weight: 3,
        arbitrary: fc.record({ type: fc.constant('release'), index, minHoldMs: fc.constantFrom(0, 0, 0, TTL_MS) }),
      },
      { weight: 2, arbitrary: fc.record({ type: fc.constantFrom(...types), index }) },
    );
    return fc.array(operation as fc.Arbitrary<Operation>, { minLength: 1, maxLength: 14, size: 'max' });
  });
}

/** One sequence on one key. The model's clock stands still, so nothing expires in it. */
class Replay {
  private readonly key = randomUUID();
  private readonly data = createKeyData();
  private readonly model = new KeyState(this.data, 0);
  /** The claims that hold the key or wait for it, or whose lease was taken away. */
  private claims: { client: DirectClient; claim: TestClaim }[] = [];
  /** The highest token of the operations before the current one, and including it. */
  private previousToken = 0;
  private highestToken = 0;
  private lastHeartbeatTime = performance.now();

  constructor(private readonly clients: DirectClient[]) {}

  async run(operations: Operation[]) {
    try {
      for (const operation of operations) {
        const startTime = performance.now();
        this.previousToken = this.highestToken;
        await this.apply(operation);
        await this.sendHeartbeats();
        await this.compareState();
        this.lastHeartbeatTime = startTime;
      }
    } catch (error) {
      // If the machine was too slow for the heartbeats, waiters have expired in the store and the sequence is void.
      fc.pre(performance.now() - this.lastHeartbeatTime < 0.9 * WAITER_TIMEOUT_MS);
      throw error;
    } finally {
      await Promise.all(this.claims.map(({ client, claim }) => client.release(claim)));
    }
  }

  private async apply(operation: Operation) {
    if (operation.type === 'acquire') {
      const client = this.clients[operation.client];
      const entry = { client, claim: client.createClaim(this.key, { ...operation.lock, ttlMs: TTL_MS }) };
      const status = await this.acquire(entry);
      if (status === 'granted' || (status === 'busy' && entry.claim.joinsQueue)) this.claims.push(entry);
      else client.disposeClaim(entry.claim);
      return;
    }

    const entry = this.claims[operation.index % this.claims.length];
    if (!entry) return;
    const { client, claim } = entry;
    const isHolder = this.model.findHolder(claim.owner) !== undefined;
    const isWaiter = this.data.waiters.some(({ owner }) => owner === claim.owner);
    if (operation.type === 'release') {
      const minHoldMs = isHolder ? operation.minHoldMs : 0;
      this.claims = this.claims.filter((other) => other !== entry);
      expect(await client.release({ ...claim, minHoldMs })).toBe(this.model.release(claim.owner, minHoldMs));
    } else if (isWaiter) {
      // The core never renews or transfers a waiter, and `inspect` shows no waiter to an operator.
    } else if (operation.type === 'renew') {
      expect(await client.renew(claim)).toBe(this.model.renew(claim, 0));
    } else if (operation.type === 'forceRelease') {
      const wasHeld = await this.clients[0].connection.forceRelease(this.key, claim.owner);
      expect(wasHeld).toBe(this.model.release(claim.owner, 0));
    } else if (operation.type === 'reacquire') {
      if (isHolder) expect(await client.tryAcquire(claim)).toBe(true);
    } else {
      const successorClient = this.clients[operation.index % 2];
      const successor = { ...claim, owner: successorClient.createClaim().owner, joinsQueue: false };
      const result = await successorClient.reassign(claim.owner, successor);
      expect(result.status).toBe(this.model.reassign(claim.owner, successor, { ...successor, minToken: 0 }).status);
      if (result.status !== 'granted') return successorClient.disposeClaim(successor);
      this.checkToken(result.token, successor);
      this.claims.push({ client: successorClient, claim: successor });
    }
  }

  private async acquire({ client, claim }: Replay['claims'][number]) {
    const result = await client.acquire(claim);
    expect(result.status).toBe(this.model.acquire(claim, { ...claim, minToken: 0 }).status);
    if (result.status === 'granted') this.checkToken(result.token, claim);
    return result.status;
  }

  /** Every waiter asks again, in order. That keeps its position, and collects any grant that the store made directly. */
  private async sendHeartbeats() {
    for (const { owner } of [...this.data.waiters]) {
      await this.acquire(this.claims.find(({ claim }) => claim.owner === owner)!);
    }
  }

  private checkToken(token: number, { mode }: TestClaim) {
    if (mode === 'exclusive') expect(token).toBeGreaterThan(this.previousToken);
    this.highestToken = Math.max(this.highestToken, token);
  }

  private async compareState() {
    const [actual, expected] = [await this.clients[0].connection.inspect(this.key), this.model.inspect()].map(
      ({ holders, waiting }) => ({ owners: holders.map(({ owner }) => owner).sort(), waiting }),
    );
    expect(actual).toEqual(expected);
  }
}

export async function checkAgainstModel(options: StoreContractOptions) {
  const prefix = `model-${randomUUID()}:`;
  const clients = [0, 1].map(() => new DirectClient(options.createStore(), prefix, 15_000));
  try {
    await Promise.all(clients.map((client) => client.probeKey(randomUUID())));
    const property = fc.asyncProperty(createSequenceArbitrary(options), (sequence) =>
      new Replay(clients).run(sequence),
    );
    await fc.assert(property, { numRuns: RUN_COUNT, seed: SEED });
  } finally {
    await Promise.all(clients.map((client) => client.dispose()));
  }
}

export const MODEL_TIMEOUT_MS = 60_000 + 2_000 * RUN_COUNT;
