import type { Pattern } from 'acorn';
import { LockUsageError } from '../errors.js';
import { findBindings, getDefaultValue, type Step } from './bindings.js';
import { describeInvalidValue, formatKeyValue } from './key-text.js';
import { parseTemplate, type Placeholder } from './template.js';

/** Returns the keys of one call. */
export type KeyResolver = (self: unknown, args: unknown[]) => string | readonly string[];

type Parameters = readonly Pattern[] | undefined;
type Render = (args: unknown[]) => string;

const ARGUMENT_INDEX = /^(0|[1-9]\d*)$/;

/**
 * Does all that can be done before a call, and throws for whatever is wrong already.
 * `parameters` is asked only when there is a placeholder, because it parses the class.
 */
export function compileKeys(keys: unknown, parameters: () => Parameters, callSite: string): KeyResolver {
  if (typeof keys === 'function') return (self, args) => Reflect.apply(keys, self, args) as string | string[];

  const templates: unknown[] = Array.isArray(keys) ? Array.from(keys) : [keys];
  if (templates.length === 0 || !templates.every((template) => typeof template === 'string')) {
    throw new LockUsageError(
      `${callSite}: the first argument must be a key template such as 'order:<id>', ` +
        'a non-empty array of templates, or a function that returns the keys.',
    );
  }

  const renders = templates.map((template) => compileTemplate(template, parameters, callSite));
  const [first] = renders;
  return renders.length === 1 ? (_, args) => first(args) : (_, args) => renders.map((render) => render(args));
}

function compileTemplate(template: string, parameters: () => Parameters, callSite: string): Render {
  const parts = parseTemplate(template, callSite).map((part) =>
    typeof part === 'string' ? part : compilePlaceholder(part, parameters(), callSite),
  );
  if (parts.length === 1) rejectBracePlaceholder(template, parameters, callSite);
  return (args) => {
    let key = '';
    for (const part of parts) key += typeof part === 'string' ? part : part(args);
    return key;
  };
}

/** `order:{id}` and `'order:${id}'` would silently be one key for all orders. Other braces may be a hash tag. */
function rejectBracePlaceholder(template: string, parameters: () => Parameters, callSite: string): void {
  for (const [text, path, root] of template.matchAll(/\$?\{(([\w$]+)[\w$.]*)\}/g)) {
    if (!text.startsWith('$') && !ARGUMENT_INDEX.test(root) && !findBindings(parameters() ?? []).has(root)) continue;
    throw new LockUsageError(`${callSite}: ${text} is no placeholder. Write <${path}>, or use a key function.`);
  }
}

function compilePlaceholder(placeholder: Placeholder, parameters: Parameters, callSite: string): Render {
  const subject = `${callSite}: the placeholder ${placeholder.text}`;
  const steps = [...getRootSteps(placeholder.root, parameters, subject), ...placeholder.path.map((key) => ({ key }))];
  return (args) => {
    const value = resolveSteps(steps, args);
    const text = formatKeyValue(value);
    if (text === undefined) throw new LockUsageError(`${subject} ${describeInvalidValue(value)}.`);
    return text;
  };
}

function getRootSteps(root: string, parameters: Parameters, subject: string): readonly Step[] {
  if (ARGUMENT_INDEX.test(root)) return [{ key: Number(root), fallback: getDefaultValue(parameters?.[Number(root)]) }];

  const alternatives = 'a position such as <0> or <0.id>, or a key function';
  if (!parameters) {
    throw new LockUsageError(
      `${subject} needs the method's parameter names, which cannot be read. Use ${alternatives}.`,
    );
  }

  const bindings = findBindings(parameters);
  const steps = bindings.get(root);
  if (steps) return steps;
  if (steps === null) {
    throw new LockUsageError(`${subject} names a rest parameter or a computed binding. Use ${alternatives}.`);
  }
  throw new LockUsageError(
    `${subject} names no parameter; the method has (${[...bindings.keys()].join(', ')}). ` +
      `Correct the name. If your build renames parameters, use ${alternatives}.`,
  );
}

function resolveSteps(steps: readonly Step[], args: unknown[]): unknown {
  let value: unknown = args;
  for (const step of steps) {
    if (value == null || (step.arrayOnly && !Array.isArray(value))) return undefined;
    value = (value as Record<string, unknown>)[step.key];
    if (value === undefined) value = step.fallback;
  }
  return value;
}
