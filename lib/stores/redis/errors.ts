/** True if `error` is the server's reply, and not a connection failure. */
export function isReplyError(error: unknown): error is Error {
  return (error as Error | undefined)?.name === 'ReplyError';
}

/** Returns the first word of a reply error, such as `MOVED`. */
export function getErrorCode(error: unknown): string | undefined {
  return isReplyError(error) ? error.message.split(' ', 1)[0] : undefined;
}

/** True if the server does not support the command, or denies it to this user. */
export function isCommandUnavailable(error: unknown): boolean {
  return (
    isReplyError(error) &&
    /^NOPERM|unknown command|invalid request|not (allowed|supported|available)|unsupported|disabled/i.test(
      error.message,
    )
  );
}

/** True if `text` is the error message of a server that has become a replica, with or without a link to its primary. */
export function isReadOnlyError(text: unknown): text is string {
  return typeof text === 'string' && /\b(READONLY|MASTERDOWN)\b/.test(text);
}

/** Removes the password from a connection error, and adds the remedy if one is known. */
export function sanitizeError(error: Error & { code?: string }): Error {
  // ioredis attaches the command to its error, and that of `AUTH` holds the password.
  Reflect.deleteProperty(error, 'command');
  if (!error.code?.includes('SELF_SIGNED_CERT')) return error;
  const remedy = 'Pass new Redis(url, { tls: { ca } }), or on Heroku { tls: { rejectUnauthorized: false } }';
  return new Error(`${error.message}. ${remedy}`, { cause: error });
}
