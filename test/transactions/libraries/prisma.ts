import { readFileSync } from 'node:fs';
import { Inject, Injectable } from '@nestjs/common';
import { PrismaPg } from '@prisma/adapter-pg';
import { getPrismaClient } from '@prisma/client/runtime/client';
import { CallbackLedger, type Library, provideLedger } from '../ledger.js';
import { createUnlistedLibrary } from './module-level.js';

/** The part of a generated client's type that the tests use. */
export interface Client {
  wallet: Record<'create' | 'update' | 'findUniqueOrThrow', (query: object) => Promise<{ balance: number }>>;
  $transaction<T>(work: ((tx: Client) => Promise<T>) | Promise<unknown>[]): Promise<T>;
  $extends(extension: object): Client;
  $disconnect(): Promise<void>;
}

const COMPILER = '@prisma/client/runtime/query_compiler_fast_bg.postgresql';
const { wasm } = await import(`${COMPILER}.wasm-base64.mjs`);
const compiler = new (Reflect.get(globalThis, 'WebAssembly').Module)(Buffer.from(wasm, 'base64'));

/**
 * A new class, made as a generated client makes it. prisma-config.json is the configuration that `prisma generate`
 * writes for the schema in it, kept because that command is a download of 200 MB.
 */
export function generateClient() {
  return getPrismaClient({
    ...JSON.parse(readFileSync(new URL('prisma-config.json', import.meta.url), 'utf8')),
    compilerWasm: {
      getRuntime: () => import(`${COMPILER}.mjs`),
      getQueryCompilerWasmModule: async () => compiler,
      importName: './query_compiler_fast_bg.js',
    },
  }) as unknown as new (options: object) => Client;
}

/** Forty transactions share ten connections, which takes longer than Prisma's limits on a busy machine. */
export const prismaOptions = (connectionString: string) => ({
  adapter: new PrismaPg({ connectionString }),
  transactionOptions: { maxWait: 30_000, timeout: 30_000 },
});

@Injectable()
class PrismaService extends generateClient() {
  constructor(@Inject('url') url: string) {
    super(prismaOptions(url));
  }

  onApplicationShutdown() {
    return this.$disconnect();
  }
}

@Injectable()
export class PrismaLedger extends CallbackLedger<Client> {
  constructor(@Inject('prisma') private readonly prisma: Client) {
    super();
  }

  open = (id: string) => this.prisma.wallet.create({ data: { id, balance: 0 } });
  read = async (id: string) => (await (this.tx ?? this.prisma).wallet.findUniqueOrThrow({ where: { id } })).balance;
  write = (id: string, balance: number) => this.tx!.wallet.update({ where: { id }, data: { balance } });
  transaction = <T>(work: () => Promise<T>) => this.prisma.$transaction(this.callback(work));
  override savepoint = <T>(work: () => Promise<T>) => this.tx!.$transaction(this.callback(work));
}

export const prisma: Library = {
  metadata: (url) => ({
    providers: [
      { provide: 'url', useValue: url },
      { provide: 'prisma', useClass: PrismaService },
      provideLedger(PrismaLedger),
    ],
  }),
  savepoints: true,
};

const unlistedLibrary = createUnlistedLibrary((url) => {
  const client = new PrismaService(url);
  return [new PrismaLedger(client), () => client.$disconnect()];
});

/** The hint of a call inside a savepoint's callback does not reach the transaction's callback. */
export const prismaAtModuleLevel: Library = { ...unlistedLibrary, savepoints: false };
