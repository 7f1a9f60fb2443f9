import * as swc from '@swc/core';
import * as esbuild from 'esbuild';
import { createInstrumenter } from 'istanbul-lib-instrument';
import ts from 'typescript';

export function tsc(source: string, options: ts.CompilerOptions = {}) {
  const defaults = { target: ts.ScriptTarget.ES2022, experimentalDecorators: true, emitDecoratorMetadata: true };
  return ts.transpileModule(source, { compilerOptions: { ...defaults, ...options } }).outputText;
}

export async function withEsbuild(source: string, options: esbuild.TransformOptions = {}) {
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  try {
    return (await esbuild.transform(source, { loader: 'ts', target: 'es2022', tsconfigRaw, ...options })).code;
  } finally {
    await esbuild.stop();
  }
}

/** The tool chains that Nest apps are built and tested with. */
export const compilers: Record<string, (source: string) => string | Promise<string>> = {
  'tsc for ES2022': tsc,
  'tsc for ES2021': (source) => tsc(source, { target: ts.ScriptTarget.ES2021 }),
  'tsc and istanbul': (source) =>
    createInstrumenter({ coverageVariable: 'keyFixtureCoverage' }).instrumentSync(tsc(source), 'fixture.js'),
  SWC: (source) =>
    swc.transformSync(source, {
      swcrc: false,
      jsc: {
        target: 'es2021',
        parser: { syntax: 'typescript', decorators: true },
        transform: { legacyDecorator: true, decoratorMetadata: true },
        keepClassNames: true,
      },
    }).code,
  esbuild: (source) => withEsbuild(source, { keepNames: true, minifyWhitespace: true }),
};

/** Runs a compiled script with `scope` as its globals, and gives the value of `result` after it. */
export function evaluate(script: string, scope: Record<string, unknown>, result: string) {
  return new Function(...Object.keys(scope), `${script}\nreturn ${result};`)(...Object.values(scope));
}
