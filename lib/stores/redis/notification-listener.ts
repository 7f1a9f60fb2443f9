import type { NodeOptions } from './node-options.js';
import type { CommandContext } from './operation.js';
import type { ServerClock } from './server-clock.js';
import { Subscriber } from './subscriber.js';

/** The fraction of a direct grant's duration for which it is valid. The rest allows for clock drift. */
const DIRECT_GRANT_VALIDITY_FRACTION = 0.9;

const LEASE_LOST_MESSAGE = 'lost';

/** What the listener needs from its node. */
interface ListenerNode extends CommandContext {
  readonly options: NodeOptions;
  readonly clock: ServerClock;
  readonly canUseDirectGrants: boolean;
  sendEcho(): void;
  onBroadcast(): void;
}

/**
 * Receives the script's messages from one node, and passes them to the core. A message is `<owner>` to wake a waiter,
 * `<owner> <token> <tokenCount> <serverTime> <durationMs>` for a direct grant, `<owner> lost`, or empty for an echo.
 */
export class NotificationListener {
  /** True once an echo has arrived. Some servers allow `SUBSCRIBE`, but not `PUBLISH` in a script. */
  isReceiving = false;
  readonly subscriber: Subscriber;

  constructor(private readonly node: ListenerNode) {
    const { getRedisOptions, names, context } = node.options;
    this.subscriber = new Subscriber({
      getRedisOptions,
      timeoutMs: context.storeTimeout,
      channels: [names.prefix + context.clientId, names.broadcastChannel],
      onMessage: (channel, text) => (channel === names.broadcastChannel ? node.onBroadcast() : this.onMessage(text)),
      onUp: () => node.sendEcho(),
      onDown: () => this.setReceiving(false),
    });
  }

  private setReceiving(isReceiving: boolean): void {
    if (isReceiving === this.isReceiving) return;
    this.isReceiving = isReceiving;
    // Waiters must update their stored wait mode, and may have missed a notification.
    this.node.options.context.wake();
    if (isReceiving) this.node.onBroadcast();
  }

  private onMessage(message: string): void {
    if (message === '') return this.setReceiving(this.subscriber.isSubscribed);
    const { claims, context } = this.node.options;
    const [owner, ...fields] = message.split(' ');
    const claim = claims.get(owner);
    if (fields[0] === LEASE_LOST_MESSAGE) {
      if (claim) claim.lastToken = 0;
      return context.recheck(owner);
    }
    // A Cluster delivers each message on every node.
    if (claim?.node !== this.node || claim.phase === 'released') return;
    claim.phase = 'woken';
    if (fields.length === 0 || !this.node.canUseDirectGrants) return context.wake(owner);

    const [token, tokenCount, serverTime, durationMs] = fields.map(Number);
    claim.lastToken = Math.max(claim.lastToken, token + tokenCount - 1);
    claim.grantTime = this.node.clock.toEarliestLocalTime(serverTime);
    const confirmationDeadline = claim.grantTime + DIRECT_GRANT_VALIDITY_FRACTION * durationMs;
    context.wake(owner, { status: 'granted', token, tokenCount, confirmationDeadline });
  }
}
