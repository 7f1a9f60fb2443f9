import { MAX_REQUEST_DELAY_MS } from './timing.js';

/**
 * Relates the server's clock to `performance.now()`, by the latest reply that showed it. The server read its clock
 * after the request was sent and before the reply arrived, and each method takes the bound that errs on the safe side.
 */
export class ServerClock {
  private serverTime = 0;
  private sendTime = 0;
  private roundTripMs = 0;

  /** Records a reply's `serverTime`, which is 0 if the script did not read the clock. */
  update(serverTime: number, sendTime: number): void {
    if (serverTime === 0) return;
    this.serverTime = serverTime;
    this.sendTime = sendTime;
    this.roundTripMs = performance.now() - sendTime;
  }

  /** Returns the server time after which a request that is sent at `now` has no effect. */
  computeDeadline(now: number): number {
    return Math.ceil(this.serverTime + now - this.sendTime) + MAX_REQUEST_DELAY_MS;
  }

  /** Returns the local time by which the deadline of a request that is sent at `now` has passed. */
  computeLocalDeadline(now: number): number {
    return now + this.roundTripMs + MAX_REQUEST_DELAY_MS + 10;
  }

  /** Returns the earliest local time that can correspond to the past `serverTime`. */
  toEarliestLocalTime(serverTime: number): number {
    return Math.min(this.sendTime + serverTime - this.serverTime - 1, performance.now());
  }
}
