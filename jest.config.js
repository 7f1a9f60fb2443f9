export default {
  roots: ['<rootDir>/test'],
  testRegex: '\\.spec\\.ts$',
  globalSetup: '<rootDir>/scripts/generate-lua.js',
  setupFiles: ['<rootDir>/test/support/preload-nest.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }] },
  moduleNameMapper: {
    '^(\\.{1,2}/.*)\\.js$': '$1',
    '^nestjs-locked$': '<rootDir>/lib/index.ts',
    '^nestjs-locked/(postgres|zookeeper|mysql|mongodb)$': '<rootDir>/lib/stores/$1/index.ts',
    '^nestjs-locked/store$': '<rootDir>/lib/stores/kit/index.ts',
    '^nestjs-locked/(opentelemetry|testing)$': '<rootDir>/lib/$1/index.ts',
  },
  // Most tests wait for a server, so three at a time suit even a small machine.
  maxWorkers: 3,
  // Jest keeps each file's modules. In a large heap a collection stalls a test for longer than a short lease lasts.
  workerIdleMemoryLimit: '400MB',
  // Each contract case first waits a second for Redis's grace.
  maxConcurrency: 12,
  testTimeout: 60_000,
};
