/** The limit on in-flight operations. Redis completes them in well under a second, and a slow link needs a large window. */
export const MAX_IN_FLIGHT = 8_192;

/** A request that takes this much longer to arrive than the previous one grants nothing. */
export const MAX_REQUEST_DELAY_MS = 1_000;
