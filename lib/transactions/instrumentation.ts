import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { OnApplicationBootstrap, OnApplicationShutdown } from '@nestjs/common';
import type { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { clearHints } from '../core/context/hints.js';
import type { LockRuntime } from '../core/contract/runtime.js';
import { LockUsageError } from '../errors.js';
import { instrumentNestInterceptors } from './adapters/nest-interceptors.js';
import { ClientSearch } from './client-search.js';
import { assertNotFenced } from './fence/fence-check.js';
import { closeFenceTables } from './fence/fence-table.js';
import type { Integration } from './integration.js';
import { interceptOwnMethod } from './intercept.js';
import { ADAPTERS, DRIVERS } from './integrations.js';
import { type FoundModule, importModules, LoadedModuleSearch } from './module-search.js';

const INTEGRATIONS = [...DRIVERS, ...ADAPTERS];

/** Instruments the database packages of one app, and reports what it has done. */
export class Instrumentation implements OnApplicationBootstrap, OnApplicationShutdown {
  readonly #runtime: LockRuntime;
  readonly #modules: ModulesContainer;
  readonly #option: false | { clients: readonly object[] } | undefined;
  readonly #instrumented = new Set<Integration>();
  readonly #loadedModules = new LoadedModuleSearch(INTEGRATIONS);
  readonly #listenersByChannel: Readonly<Record<string, () => void>> = {
    // A driver that is loaded later opens a socket before it runs a statement.
    'net.client.socket': () => this.#instrumentModules(this.#loadedModules.searchInstalled()),
    // A request inherits the async context in which its server started to listen.
    'http.server.request.start': () => clearHints(),
    'http2.server.stream.start': () => clearHints(),
  };

  constructor(
    runtime: LockRuntime,
    modules: ModulesContainer,
    option: false | { clients: readonly object[] } | undefined,
  ) {
    this.#runtime = runtime;
    this.#modules = modules;
    this.#option = option;
  }

  /** @throws {LockUsageError} If one of `transactions.clients` is not supported. */
  async start(contextCreator: ExternalContextCreator): Promise<this> {
    this.#tryInstrument('@nestjs/core', () => instrumentNestInterceptors(contextCreator));
    if (this.#option === false) return this;

    this.#instrumentModules(this.#loadedModules.searchAll());
    this.#createClientSearch().searchProvidersWhenBuilt(this.#modules);
    await Promise.all(INTEGRATIONS.flatMap((integration) => this.#instrumentEsModules(integration)));
    this.#option?.clients.forEach((client, index) => this.#instrumentListedClient(client, index));
    for (const [channel, listener] of Object.entries(this.#listenersByChannel)) subscribe(channel, listener);
    return this;
  }

  onApplicationBootstrap(): void {
    if (this.#option === false) return;
    this.#instrumentModules(this.#loadedModules.searchAll());
    this.#createClientSearch().searchBuiltProviders(this.#modules);
    const names = INTEGRATIONS.filter((each) => this.#instrumented.has(each)).map(({ packageName }) => packageName);
    this.#runtime.reporter.log('log', `Instrumented for transactions: ${names.join(', ') || 'nothing'}.`);
  }

  onApplicationShutdown(): void {
    closeFenceTables(this.#runtime);
    for (const [channel, listener] of Object.entries(this.#listenersByChannel)) unsubscribe(channel, listener);
  }

  #instrumentEsModules(integration: Integration): Promise<void>[] {
    return importModules(integration).map((imported) =>
      imported.then(
        (module) => this.#instrumentModules([module]),
        (error: unknown) => this.#logFailure(integration.packageName, error),
      ),
    );
  }

  #instrumentModules(modules: readonly FoundModule[]): void {
    for (const { integration, instrument, moduleExports } of modules) {
      const isInstrumented = this.#tryInstrument(integration.packageName, () => instrument(moduleExports as never));
      if (isInstrumented) this.#instrumented.add(integration);
    }
  }

  #createClientSearch(): ClientSearch {
    return new ClientSearch((value) => this.#instrumentClient(value));
  }

  #instrumentListedClient(client: unknown, index: number): void {
    let isSupported = false;
    // A wrapper, such as mysql2's promise pool or a MikroORM instance, has its client in a field.
    new ClientSearch((value) => (isSupported = this.#instrumentClient(value) || isSupported)).search(client, 1);
    this.#createClientSearch().search(client);
    if (isSupported) return;
    const names = INTEGRATIONS.map(({ packageName }) => packageName).join(', ');
    throw new LockUsageError(
      `LockModule: transactions.clients[${index}] could not be instrumented. It must be a client or a pool of one of ${names}.`,
    );
  }

  /** @returns True if `value` is a client, and has been instrumented. */
  #instrumentClient(value: object): boolean {
    for (const integration of INTEGRATIONS) {
      const { packageName, clients } = integration;
      const type = clients.find(({ members }) => members.every((member) => member in value));
      if (!type) continue;
      const isInstrumented = this.#tryInstrument(packageName, () => {
        type.instrument(value as never);
        const queryMethod = type.findUnobservedMethod?.(value as never);
        if (queryMethod) this.#handleUnobservedDriver(packageName, ...queryMethod);
      });
      if (isInstrumented) this.#instrumented.add(integration);
      return isInstrumented;
    }
    return false;
  }

  #tryInstrument(packageName: string, instrument: () => void): boolean {
    try {
      instrument();
      return true;
    } catch (error) {
      this.#logFailure(packageName, error);
      return false;
    }
  }

  #logFailure(packageName: string, error: unknown): void {
    this.#runtime.reporter.errorOnce(
      `Could not instrument ${packageName}: ${JSON.stringify(String(error))}. A lock may be released before the commit ` +
        'of one of its transactions. Run those in locks.scope(), or use a release that nestjs-locked supports.',
    );
  }

  #handleUnobservedDriver(packageName: string, target: object, methodName: string): void {
    interceptOwnMethod(target, methodName, (proceed, args) => {
      assertNotFenced(`a driver of ${packageName}`);
      return proceed(...args);
    });
    this.#runtime.reporter.warnOnce(
      `A client of ${packageName} uses a database driver whose transactions cannot be observed. Only a transaction ` +
        'with an async callback keeps its locks until the commit. Run any other in locks.scope().',
    );
  }
}
