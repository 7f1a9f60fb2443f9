import type { WorkerConfig } from '../protocol.js';

export const config: WorkerConfig = JSON.parse(process.argv[2]);
export const { profile } = config;

/** A caller waits up to 5 s for a store that answers "retry later", even if `wait` is shorter. */
export const MAX_WAIT_MS = Math.max(profile.wait, 5_000);
