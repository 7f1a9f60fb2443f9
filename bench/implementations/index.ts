// The implementations under measurement. Only the process that measures an implementation imports its file.
import type { Open } from '../job.js';

export interface Implementation {
  /** A reference is shown for comparison, but never counts as the best peer. */
  role: 'ours' | 'peer' | 'reference';
  /** Its file, relative to bench/ and without the extension. */
  file: string;
  /** Its package, for the version. */
  package?: string;
  /** By default, the package. */
  label?: string;
  /** True if it runs release 0.2.0 instead of the working tree. */
  isPreviousRelease?: true;
}

const LOCKED = 'implementations/locked';
const WITH_LOCK = 'implementations/with-lock';

const ALL = {
  locked: { role: 'ours', file: LOCKED, label: '@Locked' },
  withLock: { role: 'ours', file: WITH_LOCK, label: 'withLock' },

  'redis-semaphore': { role: 'peer', file: 'peers/redis-semaphore', package: 'redis-semaphore' },
  redlock: { role: 'peer', file: 'peers/redlock', package: 'redlock' },
  'redlock-universal': { role: 'peer', file: 'peers/redlock-universal', package: 'redlock-universal' },
  ioredfour: { role: 'peer', file: 'peers/ioredfour', package: 'ioredfour' },
  murlock: { role: 'peer', file: 'peers/murlock', package: 'murlock' },
  'nest-redlock': { role: 'peer', file: 'peers/nest-redlock', package: '@anchan828/nest-redlock' },
  'nestjs-redlock-universal': {
    role: 'peer',
    file: 'peers/nestjs-redlock-universal',
    package: 'nestjs-redlock-universal',
  },
  verrou: { role: 'peer', file: 'peers/verrou', package: '@verrou/core' },
  'insert-one': { role: 'peer', file: 'implementations/insert-one', package: 'mongodb', label: 'bare insertOne' },

  'locked-0.2.0': { role: 'reference', file: LOCKED, label: '@Locked of 0.2.0', isPreviousRelease: true },
  'withLock-0.2.0': { role: 'reference', file: WITH_LOCK, label: 'withLock of 0.2.0', isPreviousRelease: true },
  acquire: { role: 'reference', file: 'implementations/acquire', label: 'ours, through acquire' },
  'set-nx': { role: 'reference', file: 'implementations/set-nx', label: 'bare SET NX' },
  'no-lock': { role: 'reference', file: 'implementations/no-lock', label: 'the body, no lock' },
} satisfies Record<string, Implementation>;

export type ImplementationName = keyof typeof ALL;

export const IMPLEMENTATIONS: Record<ImplementationName, Implementation> = ALL;
export const OWN_IMPLEMENTATIONS: ImplementationName[] = ['locked', 'withLock'];

/** The name under which release 0.2.0 is installed beside the working tree's build. */
export const RELEASED_PACKAGE = 'nestjs-locked-0.2.0';

export function getLabel(name: ImplementationName): string {
  return IMPLEMENTATIONS[name].label ?? IMPLEMENTATIONS[name].package ?? name;
}

export async function loadImplementation(name: ImplementationName): Promise<Open> {
  return ((await import(`../${IMPLEMENTATIONS[name].file}.js`)) as { open: Open }).open;
}
