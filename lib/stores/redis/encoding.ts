import { getHashTag, type MetadataKeys } from './key-names.js';
import type { CommandContext, Operation } from './operation.js';

const lastEncodingByVerb = new Map<unknown, { values: unknown[]; json: string }>();

/**
 * Encodes a verb and its arguments as a JSON array, without a trailing `undefined`. Consecutive calls with equal values
 * return the same string, which is fast to compare.
 */
export function encodeArguments(...values: unknown[]): string {
  const last = lastEncodingByVerb.get(values[0]);
  if (last?.values.every((value, index) => value === values[index])) return last.json;
  const json = JSON.stringify(values.at(-1) === undefined ? values.slice(0, -1) : values);
  lastEncodingByVerb.set(values[0], { values, json });
  return json;
}

/** Returns the `callScript` arguments for the batch script. Consecutive operations share equal arguments. */
export function encodeBatch(
  operations: readonly Operation[],
  metadataKeys: MetadataKeys,
  header: [deadline: string, nodeEpoch: string, voucher: string],
  node: CommandContext,
): string[] {
  // Unlike a literal, `Array.of` has no allocation site that V8 could pretenure.
  const args = Array.of('', String(operations.length + metadataKeys.length));
  for (const operation of operations) args.push(operation.redisKey);
  args.push(...metadataKeys, ...header);
  let groupIndex = 0;
  let groupSize = 0;
  for (const operation of operations) {
    const json = operation.command.encode(operation, node);
    if (json !== args[groupIndex]) {
      groupIndex = args.push(json, '') - 2;
      groupSize = 0;
    }
    args[groupIndex + 1] = String(++groupSize);
    args.push(operation.owner);
  }
  return args;
}

/** Returns the `callScript` arguments for the cross-slot script. */
export function encodeCrossSlotBatch(
  operations: readonly Operation[],
  header: [deadline: string, nodeEpoch: string, prefix: string],
  node: CommandContext,
): string[] {
  const args = Array.of('', '1', operations[0].redisKey, ...header);
  let previousJson = '';
  for (const operation of operations) {
    const json = operation.command.encode(operation, node);
    args.push(operation.redisKey, operation.owner, getHashTag(operation.slot), json === previousJson ? '' : json);
    previousJson = json;
  }
  return args;
}
