/* eslint-disable @typescript-eslint/no-explicit-any -- a decorator's arguments are typed before its method is known */

/** Computes the keys of a call from its arguments. `this` is the instance. */
export type KeyFunction = (this: any, ...args: any[]) => string | readonly string[];

/** A template such as `'order:<id>'`, an array of templates, or a function of the method's arguments. */
export type KeySource = string | readonly string[] | KeyFunction;

/** What is wrong with `Keys` on a method that takes `Args`, as text for the compiler to show; `never` if nothing is. */
export type KeyProblems<Keys, Args extends unknown[]> = Keys extends KeyFunction
  ? Keys extends (...args: Args) => unknown
    ? never
    : 'the key function must accept the arguments of the method'
  : PlaceholderProblems<Placeholders<Keys extends readonly string[] ? Keys[number] : Keys>, Args>;

type Placeholders<Template> = Template extends `${string}<${infer Path}>${infer Rest}`
  ? Path | Placeholders<Rest>
  : never;

/** Types do not know parameter names, so named placeholders are checked when the class is defined. */
type PlaceholderProblems<Path, Args> = Path extends `${number}` | `${number}.${string}`
  ? false extends LeadsToKey<Args, Path>
    ? `<${Path}> must lead to a string, number, bigint, boolean, Date or id object in the arguments`
    : never
  : never;

type LeadsToKey<Value, Path> = unknown extends Value
  ? true
  : Path extends `${infer Head}.${infer Rest}`
    ? LeadsToKey<Member<NonNullable<Value>, Head>, Rest>
    : IsKey<Member<NonNullable<Value>, Path>>;

/** Stands for a member that does not exist: it is no key, and has no members. */
type Missing = Record<never, never>;

type Member<Value, Name> = Name extends keyof Value
  ? Value[Name]
  : Name extends `${infer Index extends number}`
    ? Value extends readonly unknown[]
      ? number extends Value['length']
        ? Value[Index]
        : Missing
      : Index extends keyof Value
        ? Value[Index]
        : Missing
    : Missing;

type IsKey<Value> = unknown extends Value ? true : IsKeyValue<NonNullable<Value>>;

/** Every object has a `toString`, but `keyof` lists it only where the type declares one. */
type IsKeyValue<Value> = Value extends string | number | bigint | boolean
  ? true
  : Value extends readonly unknown[] | ArrayBufferView | symbol
    ? false
    : 'toString' extends keyof Value
      ? true
      : false;
