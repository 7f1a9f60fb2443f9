import { existsSync, realpathSync } from 'node:fs';
import { createRequire, findPackageJSON } from 'node:module';
import { dirname, join, sep } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { Integration, ModuleInstrumenter } from './integration.js';

/** A module of the app, and the function that instruments it. */
export interface FoundModule {
  readonly integration: Integration;
  readonly instrument: ModuleInstrumenter;
  readonly moduleExports: unknown;
}

const require = createRequire(import.meta.url);

const directoriesByIntegration = new Map<Integration, readonly string[]>();

/** Finds the CommonJS modules of `integrations` that the process has loaded. It loads none, and finds each one once. */
export class LoadedModuleSearch {
  private readonly entriesByPath = new Map<string, Omit<FoundModule, 'moduleExports'>>();
  private readonly foundFilenames = new Set<string>();
  /** Resolved on first use, which an app with `transactions: false` never reaches. */
  private installedFilenames?: readonly string[];

  constructor(private readonly integrations: readonly Integration[]) {
    for (const integration of integrations) {
      for (const [path, instrument] of Object.entries(integration.commonJsModules ?? {})) {
        this.entriesByPath.set(`${integration.packageName}/${path}`, { integration, instrument });
      }
    }
  }

  /** Searches all loaded modules, which finds every copy of a package. */
  searchAll(): FoundModule[] {
    return this.search(Object.keys(require.cache));
  }

  /** Searches only the copies that the app can import, which takes constant time. */
  searchInstalled(): FoundModule[] {
    this.installedFilenames ??= this.integrations.flatMap((integration) =>
      Object.keys(integration.commonJsModules ?? {}).flatMap((path) =>
        findDirectories(integration).map((directory) => join(directory, path)),
      ),
    );
    return this.search(this.installedFilenames);
  }

  private search(filenames: readonly string[]): FoundModule[] {
    return filenames.flatMap((filename) => {
      if (!filename.includes('node_modules') || this.foundFilenames.has(filename)) return [];
      const module = require.cache[filename];
      // A module that an ES module imports is in the cache before it has been evaluated.
      const entry =
        module?.loaded &&
        this.entriesByPath.get(
          filename
            .split(/[\\/]node_modules[\\/]/)
            .at(-1)!
            .replaceAll(sep, '/'),
        );
      if (!entry) return [];
      this.foundFilenames.add(filename);
      return { ...entry, moduleExports: module.exports as unknown };
    });
  }
}

/** Imports the ES modules of `integration` from each copy of its package that the app can import. */
export function importModules(integration: Integration): Promise<FoundModule>[] {
  return Object.entries(integration.esModules ?? {}).flatMap(([path, instrument]) =>
    findDirectories(integration)
      .map((directory) => join(directory, path))
      .filter((filename) => existsSync(filename))
      .map(async (filename) => {
        const moduleExports: unknown = await import(pathToFileURL(filename).href);
        return { integration, instrument, moduleExports };
      }),
  );
}

/** Returns the directory of each copy of a package that the app or one of the package's dependents resolves. */
function findDirectories(integration: Integration): readonly string[] {
  return directoriesByIntegration.getOrInsertComputed(integration, ({ packageName, dependents = [] }) => {
    const appFiles = [join(process.cwd(), 'package.json'), fileURLToPath(import.meta.url), ...process.argv.slice(1, 2)];
    const importers = [...appFiles, ...dependents.flatMap((name) => findPackages(name, appFiles))];
    return findPackages(packageName, importers).map((packageJson) => dirname(packageJson));
  });
}

/** Returns the path of the package.json of each copy of `packageName` that one of `importers` resolves. */
function findPackages(packageName: string, importers: readonly string[]): string[] {
  const paths = importers.flatMap((importer) => {
    try {
      return realpathSync(findPackageJSON(packageName, pathToFileURL(importer)) as string);
    } catch {
      // The package is not installed there.
      return [];
    }
  });
  return [...new Set(paths)];
}
