import type { Integration } from '../integration.js';
import { interceptMethod } from '../intercept.js';
import { runCallbackInScope } from './interceptors.js';

/** Its `TransactionHost` is always a provider. */
export const NESTJS_CLS: Integration = {
  packageName: '@nestjs-cls/transactional',
  clients: [
    {
      members: ['withoutTransaction', 'isTransactionActive'],
      instrument: (host: object) => interceptMethod(host, 'runWithTransaction', runCallbackInScope),
    },
  ],
};
