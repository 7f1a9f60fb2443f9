import { setTimeout as sleep } from 'node:timers/promises';
import type { WaitingLockOptions } from 'nestjs-locked';
import { waitUntil } from '../../tools/servers/wait-until.js';
import type { Section } from './pod-main.js';
import type { App } from './pod.js';

const POLL_INTERVAL_MS = 50;

export interface AppSection extends Section {
  /** The index in `apps` of the application that ran the section. */
  appIndex: number;
}

/**
 * Saturates `key` from every app until `isComplete` accepts the sections so far. All callers first queue behind a holder,
 * so that they do contend.
 * @returns all `sections` by start time, and the `saturatedSections`, which ended before any caller stopped.
 */
export async function saturateKey(
  apps: App[],
  key: string,
  isComplete: (sections: AppSection[]) => boolean,
  options?: WaitingLockOptions,
) {
  const initialLocks = await Promise.all(
    Array.from({ length: options?.permits ?? 1 }, () => apps[0].acquire(key, options)),
  );
  const workloads = await Promise.all(apps.map((app) => app.startWorkload(key, options)));
  const stopWorkloads = () => Promise.all(workloads.map((workload) => workload.stop()));
  try {
    for (const app of apps) await waitUntil(async () => (await app.inspect(key)).waiting >= 3);
    for (const lock of initialLocks) await apps[0].release(lock);
    const saturatedSections = await waitUntil(async () => {
      await sleep(POLL_INTERVAL_MS);
      const sections = mergeSections(await Promise.all(workloads.map((workload) => workload.getSections())));
      return isComplete(sections) && sections;
    });
    return { saturatedSections, sections: mergeSections(await stopWorkloads()) };
  } catch (error) {
    // If a caller has failed, this throws its error, which is the root cause.
    await stopWorkloads();
    throw error;
  }
}

export function countSections(sections: AppSection[], appIndex: number): number {
  return sections.filter((section) => section.appIndex === appIndex).length;
}

/** Counts how often the key moved from one application to another. */
export function countOwnerChanges(sections: AppSection[]): number {
  return sections.filter(({ appIndex }, index) => index > 0 && appIndex !== sections[index - 1].appIndex).length;
}

export function getMaxConcurrency(sections: Section[]): number {
  const countRunning = (timeMs: number) =>
    sections.filter(({ startTimeMs, endTimeMs }) => startTimeMs <= timeMs && timeMs < endTimeMs).length;
  return Math.max(...sections.map(({ startTimeMs }) => countRunning(startTimeMs)));
}

/** Returns the elements whose token is not greater than their predecessor's. */
export function findTokenRegressions<T extends { token: number }>(grants: T[]): T[] {
  return grants.filter(({ token }, index) => index > 0 && token <= grants[index - 1].token);
}

function mergeSections(sectionsByApp: Section[][]): AppSection[] {
  return sectionsByApp
    .flatMap((sections, appIndex) => sections.map((section) => ({ ...section, appIndex })))
    .sort((a, b) => a.startTimeMs - b.startTimeMs);
}
