// Measures the effect of held locks on the event loop.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';

/** Sleeps for `seconds`, and returns the maximum event loop delay in ms. */
export async function measureEventLoopDelay(seconds: number): Promise<{ stall: number }> {
  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  await sleep(seconds * 1_000);
  delays.disable();
  return { stall: delays.max / 1e6 };
}
