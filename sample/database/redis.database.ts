import { Logger, type OnApplicationShutdown } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Database, StaleHolderException } from './database.js';

/** Keys: the row. Arguments: the token. Result: a list that holds the row, or nil if the token is stale. */
const STAMP_AND_READ = `
  if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'stamp') or 0) then return nil end
  redis.call('HSET', KEYS[1], 'stamp', ARGV[1])
  return redis.call('HMGET', KEYS[1], 'json')`;

/** Keys: the row. Arguments: the token, the row. Result: nil if the token is stale. */
const WRITE_IF_STAMPED = `
  if redis.call('HGET', KEYS[1], 'stamp') ~= ARGV[1] then return nil end
  return redis.call('HSET', KEYS[1], 'json', ARGV[2])`;

/** Keeps each row in a hash, beside its stamp. */
export class RedisDatabase extends Database implements OnApplicationShutdown {
  private readonly logger = new Logger(RedisDatabase.name);
  private readonly redis: Redis;

  constructor(url: string) {
    super();
    this.redis = new Redis(url, { keyPrefix: 'shop:' }).on('error', (error) => this.logger.error(error.message));
  }

  async read<Row>(id: string): Promise<Row | undefined> {
    return parse<Row>(await this.redis.hget(id, 'json'));
  }

  async write<Row>(id: string, row: Row): Promise<void> {
    await this.redis.hset(id, 'json', JSON.stringify(row));
  }

  async stampAndRead<Row>(id: string, fencingToken: number): Promise<Row | undefined> {
    const reply = (await this.redis.eval(STAMP_AND_READ, 1, id, fencingToken)) as [string | null] | null;
    if (reply === null) throw new StaleHolderException();
    return parse<Row>(reply[0]);
  }

  async writeIfStamped<Row>(id: string, row: Row, fencingToken: number): Promise<void> {
    const reply = await this.redis.eval(WRITE_IF_STAMPED, 1, id, fencingToken, JSON.stringify(row));
    if (reply === null) throw new StaleHolderException();
  }

  onApplicationShutdown(): void {
    this.redis.disconnect();
  }
}

function parse<Row>(json: string | null): Row | undefined {
  return json === null ? undefined : (JSON.parse(json) as Row);
}
