import { join } from 'node:path';
import ts from 'typescript';
import { ROOT } from './project.js';

/** Compiles modules that exist only in memory, in one program, and gives a way to read the errors of each. */
export function typeCheck(modules: string[]) {
  const { config } = ts.readConfigFile(join(ROOT, 'tsconfig.json'), ts.sys.readFile);
  const options: ts.CompilerOptions = {
    ...ts.parseJsonConfigFileContent(config, ts.sys, ROOT).options,
    types: ['node', 'jest'],
    typeRoots: [join(ROOT, 'node_modules/@types')],
    noUnusedLocals: false,
    noUnusedParameters: false,
  };
  const paths = modules.map((_, index) => join(ROOT, `example-${index}.ts`));
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => modules[paths.indexOf(path)] ?? ts.sys.readFile(path);
  host.jsDocParsingMode = ts.JSDocParsingMode.ParseNone;
  const program = ts.createProgram(paths, options, host);

  return (module: string) => {
    const file = program.getSourceFile(paths[modules.indexOf(module)])!;
    return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].map((diagnostic) =>
      ts.flattenDiagnosticMessageText(diagnostic.messageText, '\n'),
    );
  };
}
