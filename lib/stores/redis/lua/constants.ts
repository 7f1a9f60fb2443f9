// The constants that both TypeScript and Lua use. A Lua file declares one with `--- @constant NAME`.
export { WAITER_HEARTBEAT_MS, WAITER_TIMEOUT_MS } from '../../../core/contract/store.js';

/**
 * After a server may have lost data, it grants nothing for this long, and holders restore their leases. It covers TCP's
 * retransmission of an unanswered SYN after one second, and a handshake.
 */
export const GRACE_PERIOD_MS = 1_200;
