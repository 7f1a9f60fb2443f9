import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod } from '../intercept.js';
import { createBeginInterceptor, runCallbackInScope, unwrapLockError } from './interceptors.js';

const beginWithHint = createBeginInterceptor('sequelize');

export const SEQUELIZE: Integration = {
  packageName: 'sequelize',
  commonJsModules: { 'lib/sequelize.js': ({ prototype }: ExportedClass) => instrumentSequelize(prototype) },
  clients: [
    {
      members: ['getQueryInterface', 'authenticate', 'dialect'],
      instrument: instrumentSequelize,
      findUnobservedMethod: (sequelize: { getDialect(): string }) =>
        /^(postgres|mysql|mariadb)$/.test(sequelize.getDialect()) ? undefined : [sequelize, 'query'],
    },
  ],
};

function instrumentSequelize(sequelize: object): void {
  interceptMethod(sequelize, 'transaction', (proceed, args) =>
    args.some((arg) => typeof arg === 'function') ? runCallbackInScope(proceed, args) : beginWithHint(proceed, args),
  );
  interceptMethod(sequelize, 'query', unwrapLockError);
}
