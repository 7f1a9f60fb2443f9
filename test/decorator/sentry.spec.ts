import { SentryCron, SentryTraced } from '@sentry/nestjs';
import { currentLock, Locked, MemoryLockStore, OnLeader } from 'nestjs-locked';
import { startApp } from '../support/apps.js';

/** Gives its wrapper an enumerable accessor and a read-only property. */
const withProperties: MethodDecorator = (_target, _property, { value }: PropertyDescriptor) => {
  Object.defineProperties(value, {
    label: { get: () => 'label', enumerable: true },
    length: { value: 3, enumerable: true },
  });
};

describe.each([
  ['@Locked', () => Locked('job'), 'job'],
  ['@OnLeader', () => OnLeader('job'), 'leader:job'],
])('%s', (_, createDecorator, key) => {
  describe.each([
    ['@SentryTraced', () => SentryTraced()],
    ['@SentryCron', () => SentryCron('job')],
    ['a decorator that defines properties', () => withProperties],
  ])('beside %s', (_, createOther) => {
    it.each(['above', 'below'])('works %s it', async (position) => {
      const decorators = [createDecorator(), createOther()] as MethodDecorator[];
      const [upper, lower] = position === 'above' ? decorators : decorators.reverse();
      class Jobs {
        @upper
        @lower
        async run() {
          return currentLock().keys;
        }
      }
      const { app } = await startApp({ store: new MemoryLockStore() }, { providers: [Jobs] });

      expect([await app.get(Jobs).run(), Jobs.prototype.run.name]).toEqual([[key], 'run']);
    });
  });
});
