import type { Expression, Pattern } from 'acorn';

/** One property access on the way from the list of arguments to a value. */
export interface Step {
  readonly key: string | number;
  /** Array destructuring iterates, which an access by index imitates only on a real array. */
  readonly arrayOnly?: boolean;
  /** What the body sees in place of `undefined`, if that is a constant. */
  readonly fallback?: unknown;
}

/** The access path of each name that a parameter list binds; `null` for a name that plain accesses cannot reach. */
export type Bindings = Map<string, readonly Step[] | null>;

/** Finds every name in a parameter list, however deeply destructured. */
export function findBindings(parameters: readonly Pattern[]): Bindings {
  const bindings: Bindings = new Map();

  const visitPattern = (pattern: Pattern, parent: readonly Step[] | null, step: Step | null): void => {
    const steps = parent && step && [...parent, { ...step, fallback: getDefaultValue(pattern) }];
    const bound = pattern.type === 'AssignmentPattern' ? pattern.left : pattern;
    switch (bound.type) {
      case 'Identifier':
        bindings.set(bound.name, steps);
        break;
      case 'RestElement':
        visitPattern(bound.argument, null, null);
        break;
      case 'ArrayPattern':
        bound.elements.forEach((element, key) => element && visitPattern(element, steps, { key, arrayOnly: true }));
        break;
      case 'ObjectPattern':
        for (const property of bound.properties) {
          if (property.type === 'RestElement') visitPattern(property, null, null);
          else visitPattern(property.value, steps, createPropertyStep(property.key, property.computed));
        }
    }
  };

  parameters.forEach((parameter, key) => visitPattern(parameter, [], { key }));
  return bindings;
}

/** A parameter's default if it is a constant. Any other default is known only to the running body. */
export function getDefaultValue(pattern: Pattern | undefined): unknown {
  return pattern?.type === 'AssignmentPattern' ? evaluateConstant(pattern.right) : undefined;
}

function evaluateConstant(node: Expression): unknown {
  switch (node.type) {
    case 'Literal':
      return node.value;
    case 'TemplateLiteral':
      return node.expressions.length === 0 ? node.quasis[0].value.cooked : undefined;
    case 'UnaryExpression': {
      const operand = evaluateConstant(node.argument);
      if (typeof operand !== 'number') return undefined;
      // Minifiers write true and false as !0 and !1.
      return node.operator === '-' ? -operand : node.operator === '!' ? !operand : undefined;
    }
    case 'ObjectExpression':
      return node.properties.length === 0 ? {} : undefined;
    case 'ArrayExpression':
      return node.elements.length === 0 ? [] : undefined;
    case 'SequenceExpression':
      // Coverage tools count a default as `(counter++, value)`.
      return evaluateConstant(node.expressions.at(-1)!);
    default:
      return undefined;
  }
}

function createPropertyStep(key: Expression, computed: boolean): Step | null {
  if (key.type === 'Literal') return { key: String(key.value) };
  return key.type === 'Identifier' && !computed ? { key: key.name } : null;
}
