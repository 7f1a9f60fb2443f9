import { addBeginHint } from '../../core/context/hints.js';
import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod, type Method } from '../intercept.js';
import { runCallbackInScope } from './interceptors.js';

/** Up to Prisma 7. Every client, extended or not, is a proxy that hides its class. */
interface GeneratedClient {
  readonly _originalClient: { readonly _engineConfig?: { readonly adapter?: { readonly adapterName?: string } } };
}

const OBSERVED_ADAPTERS = ['@prisma/adapter-pg', '@prisma/adapter-mariadb'];

/** No package exports the class of a client. */
export const PRISMA: Integration = {
  packageName: '@prisma/client',
  clients: [
    {
      members: ['_originalClient', '$connect'],
      instrument: ({ _originalClient }: GeneratedClient) =>
        interceptMethod(_originalClient, '$transaction', runCallbackInScope),
      findUnobservedMethod: ({ _originalClient }: GeneratedClient) =>
        OBSERVED_ADAPTERS.includes(_originalClient._engineConfig?.adapter?.adapterName ?? '')
          ? undefined
          : [_originalClient, '_request'],
    },
  ],
};

/** The runtime of Prisma 8, whose client is a plain object. */
export const PRISMA_RUNTIME: Integration = {
  packageName: '@prisma/orm-family-sql',
  esModules: {
    'dist/runtime.mjs': ({ SqlRuntimeBase }: Record<string, ExportedClass>) =>
      interceptMethod(SqlRuntimeBase.prototype, 'connection', connectWithHint),
  },
  dependents: ['@prisma/orm-postgres'],
  clients: [
    {
      members: ['orm', 'sql', 'contract', 'connect', 'close'],
      instrument: (client: object) => interceptMethod(client, 'transaction', runCallbackInScope),
    },
  ],
};

/** A transaction starts with a call of this method, so the hint reaches its callback. */
async function connectWithHint(proceed: Method, args: unknown[]): Promise<object> {
  const hint = addBeginHint('@prisma/orm-family-sql');
  hint.isPending = false;
  const connection = (await proceed(...args)) as object;
  interceptMethod(connection, 'transaction', (begin, options) => {
    hint.isPending = true;
    return (begin(...options) as Promise<unknown>).finally(() => (hint.isPending = false));
  });
  return connection;
}
