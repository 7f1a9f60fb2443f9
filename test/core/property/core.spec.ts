// PROPERTY_RUNS sets the number of scenarios, and PROPERTY_SEED picks other ones.
import { jest } from '@jest/globals';
import * as fc from 'fast-check';
import { CallbackTask, TimerQueue } from '../../../lib/util/timer-queue.js';
import { createArray, useFakeTime } from '../apps.js';
import { ScenarioRunner } from './scenario-runner.js';
import { scenario } from './scenario.js';

const parameters = { numRuns: Number(process.env.PROPERTY_RUNS ?? 150), seed: Number(process.env.PROPERTY_SEED ?? 1) };

it(
  'keeps its rules under random calls, nesting, faults and shutdowns',
  () =>
    fc.assert(
      fc.asyncProperty(scenario, async (scenario) => expect(await new ScenarioRunner(scenario).run()).toEqual([])),
      parameters,
    ),
  60_000 + 500 * parameters.numRuns,
);

it('runs each scheduled task once, on time, and on one timer', () => {
  const task = fc.nat(19);
  const step = fc.oneof(
    { weight: 4, arbitrary: fc.record({ set: task, delay: fc.integer({ min: 1, max: 100 }) }) },
    { weight: 1, arbitrary: fc.record({ clear: task }) },
    { weight: 1, arbitrary: fc.record({ elapse: fc.nat(30) }) },
  );
  const property = fc.property(fc.array(step, { maxLength: 80, size: 'max' }), (steps) => {
    useFakeTime();
    const timers = new TimerQueue();
    const due = new Map<number, number>();
    const fire = (index: number) => {
      expect(performance.now()).toBe(due.get(index));
      due.delete(index);
    };
    const alarms = createArray(20, (index) => new CallbackTask(() => fire(index)));
    for (const step of [...steps, { elapse: 100 }]) {
      if ('set' in step) {
        due.set(step.set, performance.now() + step.delay);
        timers.schedule(alarms[step.set], performance.now() + step.delay);
      } else if ('clear' in step) {
        due.delete(step.clear);
        timers.cancel(alarms[step.clear]);
      } else {
        jest.advanceTimersByTime(step.elapse);
      }
      expect(jest.getTimerCount()).toBe(Math.min(due.size, 1));
    }
    expect(due.size).toBe(0);
  });
  fc.assert(property, parameters);
});
