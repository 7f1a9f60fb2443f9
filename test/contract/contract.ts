import 'reflect-metadata';
import { Logger } from '@nestjs/common';
import { storeContract, type StoreContractOptions } from 'nestjs-locked/testing';
import { checkAgainstModel, MODEL_TIMEOUT_MS } from './model.js';

// Some cases provoke usage errors, which are logged.
Logger.overrideLogger(false);

/** Runs the contract cases in jest, a few at a time. `createStore` is first called after `beforeAll`. */
export function describeStore(title: string, options: StoreContractOptions) {
  describe(title, () => {
    for (const { name, run } of storeContract(options)) test.concurrent(name, run);
    test('agrees with KeyState on generated operation sequences', () => checkAgainstModel(options), MODEL_TIMEOUT_MS);
  });
}
