import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import ts from 'typescript-eslint';

/** Node's globals are the same at lint time as at run time. */
const globals = Object.fromEntries(Object.getOwnPropertyNames(globalThis).map((name) => [name, 'readonly']));
const SOURCE = ['lib/**/*.ts', 'sample/**/*.ts', 'tools/**/*.ts', 'scripts/*.ts', 'bench/**/*.ts'];
const forbiddenInTests = 'MemberExpression[object.name=/^(describe|it|test)$/][property.name=/^(only|skip|todo)$/]';

export default defineConfig(
  globalIgnores(['dist', '**/build', 'coverage', '.servers', 'lib/stores/redis/lua/sources.generated.ts']),
  js.configs.recommended,
  ts.configs.recommended,
  {
    languageOptions: { globals },
    linterOptions: { reportUnusedDisableDirectives: 'error' },
    rules: {
      eqeqeq: ['error', 'smart'],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
    },
  },
  {
    files: ['**/*.cjs'],
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  {
    files: SOURCE,
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  {
    files: SOURCE,
    // Only the benchmark installs the types that these need.
    ignores: ['bench/peers/**'],
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { project: 'tsconfig.json', tsconfigRootDir: import.meta.dirname } },
    rules: {
      // A body's error, and a signal's reason, are passed on as they are.
      '@typescript-eslint/prefer-promise-reject-errors': ['error', { allowThrowingUnknown: true }],
    },
  },
  {
    files: ['test/**'],
    rules: { 'no-restricted-syntax': ['error', { selector: forbiddenInTests, message: 'Every test runs.' }] },
  },
);
