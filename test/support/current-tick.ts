import { getCurrentSection } from '../../lib/core/context/section.js';

/** Returns the scheduled time of the running tick. The clock would give a later tick for a run that starts late. */
export function getCurrentTick(): number {
  const keys = [
    ...(getCurrentSection()
      ?.getChain()
      .flatMap(({ keys }) => keys) ?? []),
  ];
  return parseTick(keys.find((key) => key.startsWith('scheduler-tick:')) ?? '');
}

export const parseTick = (tickKey: string) => Number(tickKey.split(':').at(-1));
