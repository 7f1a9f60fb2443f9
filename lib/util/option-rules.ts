import { inspect } from 'node:util';
import { LockUsageError } from '../errors.js';

/** Validates the value of one option. */
export interface OptionRule {
  /** Completes the sentence "the option must be ...". */
  readonly expected: string;
  /** Omits the received value from the error, because it may contain an address or a password. */
  readonly secret?: boolean;
  accepts(value: unknown): boolean;
}

/** The rules of one options object, by option name. */
export type OptionRules = ReadonlyMap<string, OptionRule>;

/** The maximum delay of a Node timer. */
const MAX_INTEGER = 2 ** 31 - 1;

/** Accepts an integer from `minimum`. The value is in milliseconds unless `unit` is given. */
export function createIntegerRule(minimum: number, unit: string = ' of milliseconds'): OptionRule {
  return {
    expected: `a whole number${unit} from ${minimum} to ${MAX_INTEGER}`,
    accepts: (value) => Number.isInteger(value) && (value as number) >= minimum && (value as number) <= MAX_INTEGER,
  };
}

/** Accepts `Infinity` in addition to the values of `rule`. */
export function allowInfinity(rule: OptionRule): OptionRule {
  return { expected: `${rule.expected}, or Infinity`, accepts: (value) => value === Infinity || rule.accepts(value) };
}

/** Accepts exactly the listed values. */
export function createEnumRule(...values: unknown[]): OptionRule {
  return {
    expected: values.map((value) => inspect(value)).join(' or '),
    accepts: (value) => values.includes(value),
  };
}

/** Accepts a string that can be encoded as UTF-8. */
export const STRING_RULE: OptionRule = {
  expected: 'a string',
  accepts: (value) => typeof value === 'string' && value.isWellFormed(),
};

/** For an option that is validated where it is used. */
export const ANY_VALUE_RULE: OptionRule = { expected: 'any value', accepts: () => true };

/**
 * Validates `options` against `rules`. An option set to `undefined` counts as absent.
 *
 * @param callSite Names the caller in the error message.
 * @throws {LockUsageError} For the first unknown or invalid option.
 */
export function validateOptions(options: unknown, rules: OptionRules, callSite: string): void {
  if (options === undefined) return;
  const listOptions = (): string => `The options are ${[...rules.keys()].join(', ')}.`;
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new LockUsageError(`${callSite}: the options must be an object. ${listOptions()}`);
  }
  const values = options as Record<string, unknown>;
  for (const name in values) {
    const rule = rules.get(name);
    if (!rule) throw new LockUsageError(`${callSite}: there is no option ${inspect(name)}. ${listOptions()}`);
    if (values[name] === undefined || rule.accepts(values[name])) continue;
    const received = rule.secret ? '' : `, but is ${inspect(values[name], { depth: -1, maxStringLength: 40 })}`;
    throw new LockUsageError(`${callSite}: the option "${name}" must be ${rule.expected}${received}.`);
  }
}
