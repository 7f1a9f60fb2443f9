import type { RedisOptions } from 'ioredis';
import { Connection } from './connection.js';
import { Subscriber } from './subscriber.js';

/** Monitors the configured sentinels for promotions and replicas. ioredis resolves the primary. */
export class Sentinels {
  private readonly subscribers: Subscriber[];

  /** @param onPromotion Receives the new primary's address, which can be seconds before `+switch-master`. */
  constructor(
    private readonly options: () => RedisOptions,
    private readonly timeoutMs: number,
    onPromotion: (host: string, port: number) => void,
  ) {
    const { name } = options();
    const onMessage = (channel: string, message: string): void => {
      const words = message.split(' ');
      const [group, host, port] =
        channel === '+switch-master' ? [words[0], words[3], words[4]] : [words[5], words[2], words[3]];
      if (group === name) onPromotion(host, Number(port));
    };
    const channels = ['+promoted-slave', '+switch-master'];
    this.subscribers = this.getSentinelOptions().map(
      (_options, index) =>
        new Subscriber({ getRedisOptions: () => this.getSentinelOptions()[index], timeoutMs, channels, onMessage }),
    );
  }

  /** True if the first sentinel that replies reports a live replica. False if none replies. */
  async hasLiveReplica(): Promise<boolean> {
    for (const options of this.getSentinelOptions()) {
      const connection = new Connection(options, this.timeoutMs);
      try {
        await connection.open();
        const replicas = await connection.call<string[][]>('sentinel', ['replicas', options.name ?? '']);
        return replicas.some((fields) => !/down|disconnected/.test(fields[fields.indexOf('flags') + 1]));
      } catch {
        // Try the next sentinel.
      } finally {
        connection.end(new Error('The Sentinel query has completed'));
      }
    }
    return false;
  }

  close(): void {
    for (const subscriber of this.subscribers) subscriber.close();
  }

  private getSentinelOptions(): RedisOptions[] {
    const { sentinels = [], ...options } = this.options();
    const credentials = {
      username: options.sentinelUsername,
      password: options.sentinelPassword,
      tls: options.sentinelTLS,
    };
    return (sentinels ?? []).map(({ host, port = 26379 }) => ({ ...options, ...credentials, host, port, db: 0 }));
  }
}
