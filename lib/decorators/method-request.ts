import { types } from 'node:util';
import type { LockKeys } from '../core/contract/keys.js';
import type { LockRequest } from '../core/contract/lock-request.js';
import type { Fallback, LockOptions } from '../core/contract/options.js';
import { LockUsageError } from '../errors.js';
import type { DecoratedMethod } from './decorated-method.js';

/** What all calls of one `@Locked` method share. */
export interface LockedMethod extends DecoratedMethod {
  readonly options: LockOptions;
  readonly resolveKeys: (self: unknown, args: unknown[]) => LockKeys;
  readonly signal?: (...args: unknown[]) => unknown;
}

/** One call of a `@Locked` method. */
export class MethodRequest implements LockRequest {
  constructor(
    private readonly method: LockedMethod,
    private readonly self: unknown,
    private readonly args: unknown[],
  ) {}

  get callSite(): string {
    return this.method.callSite;
  }

  get options(): LockOptions {
    return this.method.options;
  }

  get wrappedMethod(): LockRequest['wrappedMethod'] {
    const { body, property } = this.method;
    if (types.isAsyncFunction(body)) return undefined;
    return { className: (this.self as object).constructor.name, name: String(property) };
  }

  getKeys(): LockKeys {
    return this.method.resolveKeys(this.self, this.args);
  }

  runBody(): unknown {
    return this.method.body.apply(this.self, this.args);
  }

  getSignal(): AbortSignal | undefined {
    const signal = this.method.signal?.apply(this.self, this.args);
    if (signal === undefined || signal instanceof AbortSignal) return signal;
    throw new LockUsageError(`${this.callSite}: the function "signal" must return an AbortSignal or undefined.`);
  }

  runFallback(onBusy: Fallback): unknown {
    return Reflect.apply(onBusy, this.self, this.args);
  }
}
