import type { Body, Job, Run } from '../job.js';
import { createKeys } from './common.js';
import { importLibrary, createLockModule, waitUntilGranting } from './library.js';
import { createDecoratedCall } from './nest.js';

export async function open(job: Job, body: Body): Promise<Run> {
  const { Locked, OnLeader } = await importLibrary(job);
  const { keysPerCall, options } = job;
  const locked =
    keysPerCall > 1 ? Locked((id: string) => createKeys(id, keysPerCall), options) : Locked('job:<id>', options);
  const { app, run } = await createDecoratedCall(
    await createLockModule(job),
    job.usesLeaderElection ? OnLeader(job.contender) : locked,
    body,
  );
  // A follower is to be idle, so it takes no other lock.
  if (!job.usesLeaderElection) await waitUntilGranting(app, job);
  return run;
}
