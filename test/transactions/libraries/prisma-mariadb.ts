import { readFileSync } from 'node:fs';
import { Inject, Injectable } from '@nestjs/common';
import { PrismaMariaDb } from '@prisma/adapter-mariadb';
import { getPrismaClient } from '@prisma/client/runtime/client';
import { type Library, provideLedger } from '../ledger.js';
import { type Client, PrismaLedger } from './prisma.js';

const COMPILER = '@prisma/client/runtime/query_compiler_fast_bg.mysql';
const { wasm } = await import(`${COMPILER}.wasm-base64.mjs`);
const compiler = new (Reflect.get(globalThis, 'WebAssembly').Module)(Buffer.from(wasm, 'base64'));

/** Returns a client class for the schema in prisma-config.json, with its datasource provider changed to `mysql`. */
function generateClient() {
  const config = JSON.parse(readFileSync(new URL('prisma-config.json', import.meta.url), 'utf8'));
  return getPrismaClient({
    ...config,
    activeProvider: 'mysql',
    inlineSchema: config.inlineSchema.replace('"postgresql"', '"mysql"').replace('@id', '@id @db.VarChar(64)'),
    compilerWasm: {
      getRuntime: () => import(`${COMPILER}.mjs`),
      getQueryCompilerWasmModule: async () => compiler,
      importName: './query_compiler_fast_bg.js',
    },
  }) as unknown as new (options: object) => Client;
}

@Injectable()
class PrismaService extends generateClient() {
  constructor(@Inject('url') url: string) {
    // Forty transactions share ten connections, which can exceed the default timeouts of the pool and of Prisma.
    const poolUrl = new URL(url);
    poolUrl.searchParams.set('acquireTimeout', '30000');
    super({ adapter: new PrismaMariaDb(poolUrl.href), transactionOptions: { maxWait: 30_000, timeout: 30_000 } });
  }

  onApplicationShutdown() {
    return this.$disconnect();
  }
}

export const prismaMariaDb: Library = {
  metadata: (url) => ({
    providers: [
      { provide: 'url', useValue: url },
      { provide: 'prisma', useClass: PrismaService },
      provideLedger(PrismaLedger),
    ],
  }),
  savepoints: true,
};
