import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { DynamicModule } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { LockModule, LockUsageError } from 'nestjs-locked';
import { createTempDirectory } from '../../tools/servers/cleanup.js';
import { startRedis } from '../../tools/servers/redis.js';
import { bootModule, getLockService } from '../support/apps.js';

const lockModule = LockModule.forRootAsync({
  imports: [ConfigModule],
  inject: [ConfigService],
  useFactory: (config: ConfigService) => ({
    redis: config.getOrThrow<string>('LOCK_REDIS_URL'),
    ttl: Number(config.get('LOCK_TTL', 30_000)),
  }),
});

let redis: Awaited<ReturnType<typeof startRedis>>;

beforeAll(async () => {
  redis = await startRedis();
});
afterEach(() => {
  delete process.env.LOCK_REDIS_URL;
  delete process.env.LOCK_TTL;
});
afterAll(() => redis.stop());

async function bootWith(module: DynamicModule, ...lines: string[]) {
  const envFilePath = join(createTempDirectory('config'), '.env');
  writeFileSync(envFilePath, lines.join('\n'));
  const app = await bootModule({ imports: [ConfigModule.forRoot({ envFilePath }), module] });
  return { app, locks: await getLockService(app) };
}

const unconverted = LockModule.forRootAsync({
  imports: [ConfigModule],
  inject: [ConfigService],
  useFactory: (config: ConfigService) => ({ redis: config.get('LOCK_REDIS_URL'), ttl: config.get<number>('LOCK_TTL') }),
});

describe('forRootAsync with @nestjs/config', () => {
  it.each([
    [['LOCK_TTL=20000'], 0, 20_000],
    [[], 20_000, 30_000],
  ])('takes the server and the lease from %j', async (lines, above, atMost) => {
    const { locks } = await bootWith(lockModule, `LOCK_REDIS_URL=${redis.url}`, ...lines);

    const lease = await locks.withLock('report', () => redis.client.pttl('lock:report'));

    expect(lease).toBeGreaterThan(above);
    expect(lease).toBeLessThanOrEqual(atMost);
  });

  it('refuses a number that is still a string', async () => {
    const booting = bootWith(unconverted, `LOCK_REDIS_URL=${redis.url}`, 'LOCK_TTL=5000');

    await expect(booting).rejects.toThrow(LockUsageError);
    await expect(booting).rejects.toThrow(/"ttl" must be a whole number .* but is '5000'/);
  });

  it.each(['30s', ''])('refuses LOCK_TTL=%s', async (value) => {
    await expect(bootWith(lockModule, `LOCK_REDIS_URL=${redis.url}`, `LOCK_TTL=${value}`)).rejects.toThrow(/"ttl"/);
  });

  it('refuses a missing or empty URL', async () => {
    await expect(bootWith(unconverted)).rejects.toThrow(/exactly one of "redis" and "store"/);
    await expect(bootWith(lockModule, 'LOCK_REDIS_URL=')).rejects.toThrow(LockUsageError);
  });
});
