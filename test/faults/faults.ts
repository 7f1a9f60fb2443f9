import { setTimeout as sleep } from 'node:timers/promises';
import type { TcpProxy } from '../../tools/servers/proxy.js';
import { waitUntil } from '../../tools/servers/wait-until.js';
import type { Profile } from './profiles.js';
import type { Random } from './random.js';
import type { WorkerProcess } from './worker-process.js';

/** Above this one-way latency, a worker cannot reconnect and restore its leases within the grace period. */
const ISOLATING_LATENCY_MS = 100;

/** The inputs of one fault injection. */
export interface FaultContext {
  random: Random;
  profile: Profile;
  /** Sleeps for a random time of at most `profile.maxFaultMs`. */
  waitFaultDuration(): Promise<void>;
  /** The fault appends the indexes of the workers that it suspends or disconnects. */
  isolatedWorkers: number[];
}

export interface Fault {
  name: string;
  /** True if a server may lose locks that it has acknowledged. */
  canLoseData?: boolean;
  /** Injects the fault, and resolves after recovery. */
  inject(context: FaultContext): Promise<unknown>;
}

/** Polls `condition` at a long interval, to leave CPU time for the workers. */
export const waitForServers = (condition: () => Promise<unknown>) =>
  waitUntil(() => sleep(100).then(condition), 60_000);

/** Suspends `target` until `wait` settles. */
export async function suspendDuring(
  target: { pause(): void; resume(): void },
  wait: () => Promise<unknown>,
): Promise<void> {
  target.pause();
  await wait().finally(() => target.resume());
}

/** Creates faults that target a holder of, or a waiter for, the key `slow`. Every worker is nearly always one. */
export function createProcessFaults(workers: WorkerProcess[], { canKillWorkers }: Profile): Fault[] {
  // Worker 0 is never killed, so a hung call or a broken connection stays detectable for the whole run.
  const killableWorkers = workers.slice(1);
  return (['holder', 'waiter'] as const).flatMap((role) => {
    const chooseTarget = async (eligibleWorkers: WorkerProcess[], random: Random) => {
      const candidates = random.shuffle(eligibleWorkers);
      for (let attempt = 0; attempt < 100; attempt++) {
        const found = candidates.find((worker) => worker.isHolding('slow') === (role === 'holder'));
        if (found) return found;
        await sleep(20);
      }
      return candidates[0];
    };
    const kill = async ({ random }: FaultContext) => {
      const worker = await chooseTarget(killableWorkers, random);
      await worker.kill();
      await worker.start();
    };
    const stop = async ({ random, waitFaultDuration, isolatedWorkers }: FaultContext) => {
      const worker = await chooseTarget(workers, random);
      isolatedWorkers.push(workers.indexOf(worker));
      await suspendDuring(worker, waitFaultDuration);
    };
    const stopPastTtl = (context: FaultContext) =>
      stop({ ...context, waitFaultDuration: () => sleep(1.5 * context.profile.ttl) });
    return [
      // A lease of the default profile outlasts every fault.
      ...(canKillWorkers && role === 'holder'
        ? [{ name: 'SIGSTOP of a holder past its ttl', inject: stopPastTtl }]
        : []),
      ...(canKillWorkers ? [{ name: `SIGKILL of a ${role}`, inject: kill }] : []),
      { name: `SIGSTOP of a ${role}`, inject: stop },
    ];
  });
}

/** `links[worker][server]` is a proxy. A fault affects all proxies of one worker or of one server. */
export function createNetworkFaults(links: TcpProxy[][]): Fault[] {
  const chooseTarget = (random: Random) => {
    const server = random.nextInteger(0, links[0].length - 1);
    return random.isOneIn(4) ? links.map((workerProxies) => workerProxies[server]) : random.pick(links);
  };
  const markIsolated = (proxies: TcpProxy[], { isolatedWorkers }: FaultContext) =>
    isolatedWorkers.push(...[...links.keys()].filter((worker) => links[worker].some((link) => proxies.includes(link))));

  const breakLinks = (injectFault: (proxy: TcpProxy) => void) => async (context: FaultContext) => {
    const proxies = chooseTarget(context.random);
    markIsolated(proxies, context);
    proxies.forEach(injectFault);
    await context.waitFaultDuration();
    const keepsBrokenConnections = context.random.isOneIn(3);
    for (const proxy of proxies) proxy.clearFaults({ keepsBrokenConnections });
    // The worker stays isolated until its unresponsive socket times out.
    if (keepsBrokenConnections) await sleep(1.25 * context.profile.storeTimeout);
  };
  const delay = async (context: FaultContext) => {
    const [proxies, latencyMs] = [chooseTarget(context.random), context.random.nextInteger(5, 400)];
    if (latencyMs > ISOLATING_LATENCY_MS) markIsolated(proxies, context);
    for (const proxy of proxies) proxy.delay(latencyMs);
    await context.waitFaultDuration();
    for (const proxy of proxies) proxy.clearFaults();
    await sleep(latencyMs);
  };
  const loseReply = async ({ random, waitFaultDuration }: FaultContext) => {
    const proxies = chooseTarget(random);
    await Promise.race([Promise.all(proxies.map((proxy) => proxy.dropNextReplyThenDisconnect())), waitFaultDuration()]);
    for (const proxy of proxies) proxy.clearFaults();
  };
  const deliverLate = async (context: FaultContext) => {
    const [proxies, { storeTimeout }] = [chooseTarget(context.random), context.profile];
    markIsolated(proxies, context);
    const deliveries = proxies.map((proxy) => proxy.holdRequests());
    await sleep(context.random.nextInteger(1.25 * storeTimeout, 2 * storeTimeout));
    for (const deliver of deliveries) deliver();
  };
  return [
    { name: 'delayed replies', inject: delay },
    { name: 'dropped replies', inject: breakLinks((proxy) => proxy.dropReplies()) },
    { name: 'one reply lost', inject: loseReply },
    { name: 'black hole', inject: breakLinks((proxy) => proxy.blackHole()) },
    { name: 'cut connections', inject: breakLinks((proxy) => proxy.disconnectAll()) },
    { name: 'late delivery', inject: deliverLate },
  ];
}
