/** Instruments the exports of one module. */
export type ModuleInstrumenter = (moduleExports: never) => void;

/** Instruments one package: a database driver, or a library on top of one. It never imports that package. */
export interface Integration {
  readonly packageName: string;
  /** By path in the package. Every copy of such a module is instrumented once the app has loaded it. */
  readonly commonJsModules?: Readonly<Record<string, ModuleInstrumenter>>;
  /** By path in the package. Node does not list loaded ES modules, so these are imported if they are installed. */
  readonly esModules?: Readonly<Record<string, ModuleInstrumenter>>;
  /** Packages that may install their own copy of this one. */
  readonly dependents?: readonly string[];
  readonly clients: readonly ClientType[];
}

/** A type of object through which an app uses a package. */
export interface ClientType {
  /** Member names that together identify the type. None is an intercepted method, so that its absence is reported. */
  readonly members: readonly string[];
  instrument(client: never): void;
  /** If the client runs on a driver that has no integration, returns a method through which its statements pass. */
  findUnobservedMethod?(client: never): [target: object, name: string] | undefined;
}

/** A class, as a module exports it. */
export interface ExportedClass {
  readonly prototype: object;
}
