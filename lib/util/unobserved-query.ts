/** Marks the config of a `pg` query that a lock store sends, so that its transaction is not tracked as the app's. */
export const UNOBSERVED_QUERY = Symbol('unobserved query');
