import { parseExpressionAt, type Expression, type Function as FunctionNode, type Options, type Pattern } from 'acorn';

/** The parameter lists of one class's methods, by name. */
type Methods = ReadonlyMap<string, Pattern[]>;

/** The source is a fragment, so whatever is legal only in its surroundings has to pass. */
const FRAGMENT: Options = {
  ecmaVersion: 'latest',
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowSuperOutsideMethod: true,
  checkPrivateFields: false,
};
const PARSED_METHODS = Symbol('nestjs-locked.methods');

/**
 * The parameters of a method as they stand in the compiled source, or `undefined` where there is no source.
 * The class is asked first: a wrapping decorator hides the function's own source, but not that of its class.
 */
export function getParameters(target: object, property: string | symbol, method: object): Pattern[] | undefined {
  const owner = findPropertyOwner(target, property);
  const declared = owner && typeof property !== 'symbol' ? getMethods(owner).get(String(property)) : undefined;
  return declared ?? parseFunction(getSource(method))?.params;
}

/** The object on the prototype chain of `target` that holds `property`. */
export function findPropertyOwner(target: object | null, property: string | symbol): object | null {
  return target === null || Object.hasOwn(target, property)
    ? target
    : findPropertyOwner(Reflect.getPrototypeOf(target), property);
}

/** Whether `target` is the prototype of a class, and not a class, an instance or a plain object. */
export function isPrototype(target: object): boolean {
  return target.constructor?.prototype === target;
}

function getMethods(owner: object): Methods {
  let methods = Reflect.getOwnMetadata(PARSED_METHODS, owner) as Methods | undefined;
  if (!methods) {
    methods = readMethods(owner);
    Reflect.defineMetadata(PARSED_METHODS, methods, owner);
  }
  return methods;
}

function readMethods(owner: object): Methods {
  const methods = new Map<string, Pattern[]>();
  const isStatic = typeof owner === 'function';
  if (!isStatic && !isPrototype(owner)) return methods;

  const node = parse(getSource(isStatic ? owner : owner.constructor));
  if (node?.type !== 'ClassExpression') return methods;

  for (const member of node.body.body) {
    if (member.type !== 'MethodDefinition' || member.kind !== 'method' || member.static !== isStatic) continue;
    if (member.key.type === 'Literal') methods.set(String(member.key.value), member.value.params);
    else if (member.key.type === 'Identifier' && !member.computed) methods.set(member.key.name, member.value.params);
  }
  return methods;
}

/** A function's source is either an expression or, for a method, a member of an object. */
function parseFunction(source: string): FunctionNode | undefined {
  const literal = parse(`{${source}}`);
  const [member] = literal?.type === 'ObjectExpression' ? literal.properties : [];
  const node = member?.type === 'Property' ? member.value : parse(source);
  return node?.type === 'FunctionExpression' || node?.type === 'ArrowFunctionExpression' ? node : undefined;
}

function parse(source: string): Expression | undefined {
  try {
    return parseExpressionAt(source, 0, FRAGMENT);
  } catch {
    // Bound functions and proxies print as "[native code]".
    return undefined;
  }
}

/** Not `fn.toString()`, which a class can override. */
function getSource(fn: object): string {
  return Function.prototype.toString.call(fn);
}
