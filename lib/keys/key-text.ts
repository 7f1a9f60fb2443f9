import { types } from 'node:util';

/** What `toString` gives when it describes an object instead of identifying it, as that of ORM entities does. */
const DESCRIPTION = /^(\[object |\{\s)/;

/** The text that a value stands for in a key, or `undefined` if it identifies nothing. */
export function formatKeyValue(value: unknown): string | undefined {
  switch (typeof value) {
    case 'string':
      return value || undefined;
    case 'number':
      return Number.isFinite(value) ? String(value) : undefined;
    case 'bigint':
    case 'boolean':
      return String(value);
    case 'object':
      return value === null ? undefined : formatObject(value);
    default:
      return undefined;
  }
}

/** Describes why `keyText` refused a value, and the fix. It never shows an object's content, which may be private. */
export function describeInvalidValue(value: unknown): string {
  if (value === undefined) {
    return 'is undefined. Check its spelling and pass a value; a default counts only if it is a literal';
  }
  if (Array.isArray(value)) return 'is an array. To lock every item, use a key function that returns an array of keys';
  if (ArrayBuffer.isView(value)) return `is binary data. Encode it in a key function, such as with toString('hex')`;
  if (types.isDate(value)) return 'is an invalid Date. Pass a valid one';
  if (typeof value === 'object' && value !== null) {
    return 'is an object, not an id. Point the placeholder at its id, or give its class a toString() that returns one';
  }
  return `is ${describePrimitive(value)}. Pass a non-empty string, a finite number, a bigint, a boolean, a Date or an id object`;
}

function describePrimitive(value: unknown): string {
  if (value === '') return 'an empty string';
  return value === null || typeof value === 'number' ? String(value) : `a ${typeof value}`;
}

function formatObject(value: object): string | undefined {
  if (types.isDate(value)) return Number.isNaN(value.getTime()) ? undefined : value.toISOString();
  if (isPlain(value) || isBuiltIn(value)) return undefined;
  const text = (value as { toString?: () => unknown }).toString?.();
  return typeof text === 'string' && text !== '' && !DESCRIPTION.test(text) ? text : undefined;
}

/** Counts prototypes instead of comparing them, because jest and `vm` each have an `Object` of their own. */
function isPlain(value: object): boolean {
  const prototype = Reflect.getPrototypeOf(value);
  return prototype === null || Reflect.getPrototypeOf(prototype) === null;
}

function isBuiltIn(value: object): boolean {
  return (
    Array.isArray(value) ||
    ArrayBuffer.isView(value) ||
    types.isNativeError(value) ||
    types.isRegExp(value) ||
    types.isBoxedPrimitive(value)
  );
}
