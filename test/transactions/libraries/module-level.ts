import { Ledger, type Library } from '../ledger.js';

/** Hides the client of a ledger from the search of the providers, as if it were at module level. */
export function createUnlistedLibrary(createLedger: (url: string) => [Ledger, close: () => unknown]): Library {
  const metadata = (url: string) => {
    const [ledger, close] = createLedger(url);
    const useValue = {
      open: (id: string) => ledger.open(id),
      read: (id: string) => ledger.read(id),
      write: (id: string, balance: number) => ledger.write(id, balance),
      transaction: <T>(work: () => Promise<T>) => ledger.transaction(work),
      savepoint: <T>(work: () => Promise<T>) => ledger.savepoint!(work),
      detach: <T>(work: () => T) => work(),
      onApplicationShutdown: close,
    };
    return { providers: [{ provide: Ledger, useValue }] };
  };
  return { metadata, savepoints: true };
}
