// Import rules for lib/: each layer lists what it may import besides itself and Node's built-in modules.
const npm = (...packageNames) => packageNames.map((name) => `node_modules/${name}/`);
const lib = (...paths) => paths.map((path) => `^lib/${path}`);

const NEST = npm('@nestjs/common', '@nestjs/core', 'reflect-metadata', 'rxjs');
const BASE = lib('errors\\.ts', 'util/');
const STORE = [...BASE, ...lib('core/contract/store\\.ts', 'stores/kit/')];
const REDIS = [...lib('stores/redis/'), ...npm('ioredis', 'cluster-key-slot')];
/** The files directly in lib/: the module, the service and the main entry point. */
const MODULE = '(?!errors\\.ts)[^/]+$';
const FRAMEWORK = [...NEST, ...BASE, ...lib('core/', 'keys/', 'decorators/', 'transactions/', 'scheduling/', MODULE)];

/** Each of these may import those before it. */
const CORE_LAYERS = ['contract', 'client', 'lease', 'context', 'reentry', 'manager'].map((name) => `core/${name}/`);

const ALLOWED_IMPORTS = {
  'errors\\.ts': [...npm('@nestjs/common'), ...lib('core/contract/store\\.ts')],
  'util/': [...BASE, ...npm('rxjs')],
  ...Object.fromEntries(
    CORE_LAYERS.map((layer, index) => [layer, [...BASE, ...lib(...CORE_LAYERS.slice(0, index)), ...npm('rxjs')]]),
  ),
  'keys/': [...BASE, ...npm('acorn')],
  'decorators/': [...NEST, ...BASE, ...lib('core/', 'keys/')],
  'transactions/': [...NEST, ...BASE, ...lib('core/'), ...npm('p-limit')],
  'scheduling/': [...NEST, ...BASE, ...lib('core/', 'decorators/', 'transactions/intercept\\.ts')],
  'stores/kit/': STORE,
  'stores/memory/': STORE,
  'stores/redis/': [...STORE, ...REDIS],
  'stores/redlock/': [...STORE, ...REDIS],
  'stores/postgres/': [...STORE, ...npm('pg', '@types/pg')],
  'stores/zookeeper/': [...STORE, ...npm('node-zookeeper-client', '@types/node-zookeeper-client', 'p-limit')],
  'stores/mysql/': [...STORE, ...npm('mysql2')],
  'stores/mongodb/': [...STORE, ...npm('mongodb')],
  // The main entry point must not reach an optional peer dependency.
  [MODULE]: [...FRAMEWORK, ...lib('stores/(memory|redis|redlock)/'), ...npm('ioredis')],
  'cli/': [...FRAMEWORK, ...lib('stores/'), ...npm('ioredis', 'p-limit')],
  'opentelemetry/': [...FRAMEWORK, ...npm('@opentelemetry/api')],
  'testing/': [...FRAMEWORK, ...lib('stores/memory/')],
};

/** @type {import('dependency-cruiser').IConfiguration} */
export default {
  allowed: [
    { from: {}, to: { dependencyTypes: ['core'] } },
    ...Object.entries(ALLOWED_IMPORTS).map(([layer, targets]) => ({
      from: { path: lib(layer) },
      to: { path: [...lib(layer), ...targets] },
    })),
  ],
  allowedSeverity: 'error',
  forbidden: [
    {
      name: 'no-circular',
      severity: 'error',
      from: {},
      to: { circular: true },
    },
  ],
  options: {
    doNotFollow: { path: 'node_modules' },
    tsPreCompilationDeps: true,
    tsConfig: { fileName: 'tsconfig.json' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'node', 'default'] },
  },
};
