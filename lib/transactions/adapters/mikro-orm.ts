import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod } from '../intercept.js';
import { createBeginInterceptor, runCallbackInScope } from './interceptors.js';
import { reloadEntitiesUnderLock } from './mikro-orm-reload.js';

interface EntityManager {
  getEntityFactory(): object;
  getConnection(): object;
}

export const MIKRO_ORM: Integration = {
  packageName: '@mikro-orm/core',
  esModules: {
    'index.js': ({ EntityManager, EntityFactory }: Record<string, ExportedClass>) =>
      instrumentManager(EntityManager.prototype, EntityFactory.prototype),
  },
  dependents: ['@mikro-orm/postgresql', '@mikro-orm/mysql', '@mikro-orm/mariadb', '@mikro-orm/mongodb'],
  clients: [
    {
      members: ['getUnitOfWork', 'getConnection', 'driver'],
      instrument(manager: EntityManager) {
        instrumentManager(manager, manager.getEntityFactory());
        instrumentConnection(manager);
      },
      findUnobservedMethod: (manager: EntityManager) =>
        /postgres|mysql|maria|mongo/i.test(manager.getConnection().constructor.name)
          ? undefined
          : [manager.getConnection(), 'execute'],
    },
  ],
};

function instrumentManager(manager: object, entityFactory: object): void {
  reloadEntitiesUnderLock(manager, entityFactory);
  interceptMethod(manager, 'begin', createBeginInterceptor('@mikro-orm/core'));
  interceptMethod<EntityManager>(manager, 'transactional', function (proceed, args) {
    instrumentConnection(this);
    return proceed(...args);
  });
}

/** The connection's callback includes the flush that follows the user's callback. */
function instrumentConnection(manager: EntityManager): void {
  interceptMethod(manager.getConnection(), 'transactional', runCallbackInScope);
}
