const MAX_CACHED_MESSAGES = 1_000;

/** Returns a function that passes each distinct message to `log` once. */
export function deduplicateLog(log: (message: string) => void): (message: string) => void {
  const loggedMessages = new Set<string>();
  return (message) => {
    if (loggedMessages.has(message)) return;
    if (loggedMessages.size === MAX_CACHED_MESSAGES) loggedMessages.clear();
    loggedMessages.add(message);
    log(message);
  };
}
