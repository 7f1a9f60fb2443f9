import { LockUsageError } from '../errors.js';

/** `<order.customer.id>`: `root` is a parameter's name or position, and `path` leads into it. */
export interface Placeholder {
  /** As written, with its angle brackets. */
  readonly text: string;
  readonly root: string;
  readonly path: readonly string[];
}

const PLACEHOLDER = /(<[^<>]*>)/;
const SEGMENT = /^[\p{ID_Continue}$-]+$/u;

/** Splits a template into literal text and placeholders, in order. */
export function parseTemplate(template: string, callSite: string): (string | Placeholder)[] {
  const createTemplateError = (problem: string): LockUsageError =>
    new LockUsageError(`${callSite}: the key template ${JSON.stringify(template)} ${problem}`);

  if (template === '') throw createTemplateError(`is empty. Name what the lock guards, such as 'order:<id>'.`);

  // Splitting on a capturing group puts the placeholders at the odd indexes.
  const parts = template.split(PLACEHOLDER).map((text, index) => {
    if (index % 2 === 0) {
      if (!/[<>]/.test(text)) return text;
      throw createTemplateError(
        'has an unmatched < or >. Close the placeholder, or use a key function to put < or > in a key.',
      );
    }
    const [root, ...path] = text.slice(1, -1).split('.');
    if ([root, ...path].every((segment) => SEGMENT.test(segment))) return { text, root, path };
    throw createTemplateError(
      'has a malformed placeholder. Write <id>, <order.id>, <items.0.id> or <0>, or use a key function.',
    );
  });
  return parts.filter((part) => part !== '');
}
