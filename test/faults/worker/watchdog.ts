import { sendMessage } from './coordinator.js';

const TICK_INTERVAL_MS = 100;
/** How far a step may exceed its timeout on a loaded machine. */
const TIMEOUT_MARGIN_MS = 2_000;

/** The steps in progress. Counting ticks excludes the time in which the process was suspended. */
const steps = new Map<object, { description: string; remainingTicks: number }>();

setInterval(() => {
  for (const step of steps.values()) {
    if (--step.remainingTicks === 0) sendMessage({ type: 'incident', text: `A call timed out ${step.description}` });
  }
}, TICK_INTERVAL_MS).unref();

/** Reports an incident unless `call` starts its next step, or ends, within `timeoutMs`. */
export function expectProgress(call: object, description: string, timeoutMs: number): void {
  steps.set(call, { description, remainingTicks: Math.ceil((timeoutMs + TIMEOUT_MARGIN_MS) / TICK_INTERVAL_MS) });
}

export function stopWatching(call: object): void {
  steps.delete(call);
}
