import { HttpException, HttpStatus } from '@nestjs/common';
import type { LockHolder } from './core/contract/store.js';

/** Identifies the kind of a `LockError`. The values are stable across releases. */
export type LockErrorCode = 'LOCK_BUSY' | 'LOCK_STORE' | 'LOCK_LOST' | 'LOCK_USAGE' | 'LOCK_REENTRY';

/** The HTTP body of an error, which has a fixed text. */
export interface LockErrorBody {
  statusCode: number;
  message: string;
}

/**
 * Matches every error that this library throws, in `instanceof` and in `@Catch`. An error's `message` names no key, host
 * or credential, because GraphQL and other transports send it to the client.
 */
export abstract class LockError extends Error {
  /** The kind of the error. */
  abstract readonly code: LockErrorCode;

  /** The message for the developer, with the keys and the cause. The stack starts with it. */
  abstract readonly details: string;

  /** The HTTP status. */
  abstract getStatus(): number;

  /** The HTTP body. */
  abstract getResponse(): string | object;

  /** The errors have no common base: Nest and Sentry report only those that are not an `HttpException`. */
  static override [Symbol.hasInstance](value: unknown): value is LockError {
    return value instanceof ExpectedError || value instanceof UnexpectedError;
  }
}

/** An error that can occur in a correct app. Nest responds with its status, and does not log it. */
abstract class ExpectedError extends HttpException implements LockError {
  abstract readonly code: LockErrorCode;

  protected constructor(
    message: string,
    /** The message for the developer, with the keys and the cause. The stack starts with it. */
    readonly details: string,
    body: LockErrorBody,
    cause?: unknown,
  ) {
    super(body, body.statusCode, { cause });
    this.message = message;
    prependDetailsToStack(this);
  }

  /** Keeps the details and the cause from a transport that serializes the whole error. */
  toJSON(): string | object {
    return this.getResponse();
  }
}

/** An error that needs investigation. Nest logs it and responds with 500, and error trackers report it. */
abstract class UnexpectedError extends Error implements LockError {
  abstract readonly code: LockErrorCode;

  protected constructor(
    message: string,
    /** The message for the developer, with the keys and the cause. The stack starts with it. */
    readonly details: string,
  ) {
    super(message);
    this.name = new.target.name;
    prependDetailsToStack(this);
  }

  /** The HTTP status. */
  getStatus(): number {
    return HttpStatus.INTERNAL_SERVER_ERROR;
  }

  /** The HTTP body. */
  getResponse(): LockErrorBody {
    return { statusCode: this.getStatus(), message: 'Internal server error' };
  }

  /** Keeps the details and the result from a transport that serializes the whole error. */
  toJSON(): LockErrorBody {
    return this.getResponse();
  }
}

/** The store responded, and another caller held the key until `wait` elapsed. HTTP 409. */
export class LockBusyError extends ExpectedError {
  /** The kind of the error. */
  readonly code = 'LOCK_BUSY';

  constructor(
    message: string,
    details: string = message,
    /** The key that was busy, without the prefix. */
    readonly key?: string,
    /** One of its holders, as `inspect` shows it, where one is known. */
    readonly holder?: LockHolder,
  ) {
    super(message, details, { statusCode: HttpStatus.CONFLICT, message: 'The resource is busy. Try again shortly.' });
  }
}

/** The store is down, too slow or refuses, or the app is closing. The body did not run. HTTP 503. */
export class LockStoreError extends ExpectedError {
  /** The kind of the error. */
  readonly code = 'LOCK_STORE';

  constructor(message: string, cause: unknown, details: string = message) {
    super(message, details, { statusCode: HttpStatus.SERVICE_UNAVAILABLE, message: 'Service Unavailable' }, cause);
  }
}

/** The lock was lost while the body ran, so another holder may have overlapped it. HTTP 500. */
export class LockLostError extends UnexpectedError {
  /** The kind of the error. */
  readonly code = 'LOCK_LOST';

  constructor(
    message: string,
    /** What the body returned, if it finished. */
    readonly result?: unknown,
    details: string = message,
  ) {
    super(message, details);
  }
}

/** An invalid key, option or configuration. The message names the remedy. HTTP 500. */
export class LockUsageError extends UnexpectedError {
  /** The kind of the error. */
  readonly code: 'LOCK_USAGE' | 'LOCK_REENTRY' = 'LOCK_USAGE';

  constructor(message: string, details: string = message) {
    super(message, details);
  }
}

/** The call timed out behind a holder or transaction of its own async context, which may be awaiting it. HTTP 500. */
export class LockReentryError extends LockUsageError {
  /** The kind of the error. */
  override readonly code = 'LOCK_REENTRY';

  constructor(
    message: string,
    details: string = message,
    /** The key that the call waited for, without the prefix. */
    readonly key?: string,
  ) {
    super(message, details);
  }
}

/** Loggers and error trackers show the stack, and clients do not get it. */
function prependDetailsToStack(error: LockError): void {
  const frames = /\n\s+at [^]*/.exec(error.stack ?? '')?.[0] ?? '';
  error.stack = `${error.name}: ${error.details}${frames}`;
}
