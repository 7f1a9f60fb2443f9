/** Returns a shallow copy of `source` with its prototype, accessors and non-enumerable properties. */
export function cloneObject<T extends object>(source: T): T {
  return Object.create(Reflect.getPrototypeOf(source), Object.getOwnPropertyDescriptors(source)) as T;
}
