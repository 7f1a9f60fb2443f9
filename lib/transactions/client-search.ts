import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Method } from './intercept.js';

/** The limit on searched entries per object. It exceeds the field count of a service, and excludes most of a cache. */
const MAX_ENTRIES = 200;

/** Deep enough for a service that keeps a map of clients, or for the connections of a Mongoose instance. */
const SEARCH_DEPTH = 3;

/** Passes values, and the objects that they refer to, to a visitor that recognizes clients. */
export class ClientSearch {
  /** The depth to which each object has been searched. */
  private readonly depthsByObject = new WeakMap<object, number>();

  constructor(private readonly visit: (value: object) => void) {}

  /** Follows up to `depth` references from `value`. */
  search(value: unknown, depth: number = SEARCH_DEPTH): void {
    if (!isObject(value) || (this.depthsByObject.get(value) ?? -1) >= depth) return;
    this.depthsByObject.set(value, depth);
    try {
      this.visit(value);
      if (depth > 0) for (const entry of getEntries(value)) this.search(entry, depth - 1);
    } catch {
      // Some providers are proxies that throw on any use outside a request.
    }
  }

  /** No lifecycle hook is sure to run before those of other modules, so each provider is searched as it is built. */
  searchProvidersWhenBuilt(modules: ModulesContainer): void {
    for (const provider of getProviders(modules)) {
      this.searchProvider(provider);
      void provider.settlementSignal?.asPromise().then(() => this.searchProvider(provider));
    }
  }

  /** Finds the clients that were made in `onModuleInit`, and prepares for those that are made for each request. */
  searchBuiltProviders(modules: ModulesContainer): void {
    for (const provider of getProviders(modules)) {
      this.searchProvider(provider);
      // Only a factory has `inject`.
      if (provider.inject && !provider.isDependencyTreeStatic()) this.searchFactoryResults(provider);
    }
  }

  private searchProvider(provider: InstanceWrapper): void {
    for (const host of [provider, ...provider.getStaticTransientInstances()]) this.search(host?.instance);
  }

  /** Nest awaits a factory's result, so an async wrapper can replace it. The search is short: each request pays for it. */
  private searchFactoryResults(provider: InstanceWrapper): void {
    const factory = provider.metatype as Method;
    provider.metatype = async (...args: unknown[]) => {
      const result = await factory(...args);
      new ClientSearch(this.visit).search(result, 1);
      return result;
    };
  }
}

function getProviders(modules: ModulesContainer): InstanceWrapper[] {
  return [...modules.values()].flatMap(({ providers }) => [...providers.values()]);
}

/** Calls no getter, since that could have an effect. */
function* getEntries(value: object): Generator<unknown> {
  if (ArrayBuffer.isView(value)) return;
  let remainingCount = MAX_ENTRIES;
  for (const entry of value instanceof Map ? value.values() : getFields(value)) {
    if (remainingCount-- === 0) return;
    yield entry;
  }
}

function* getFields(value: object): Generator<unknown> {
  const keys = Array.isArray(value) ? value.keys() : Object.keys(value);
  for (const key of keys) yield Reflect.getOwnPropertyDescriptor(value, key)?.value;
}

function isObject(value: unknown): value is object {
  return typeof value === 'function' || (typeof value === 'object' && value !== null);
}
