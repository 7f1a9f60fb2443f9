import type { Method } from '../intercept.js';

/** Passes a query to the pool, or to one reserved connection. Each `sql` object has its own. */
export type Handler = ((query: Query) => void) & {
  readonly options?: { host: string[]; port: number[]; database: string };
};

export interface Query extends Promise<object[]> {
  readonly strings: readonly string[];
  readonly args: readonly unknown[];
  handler: Handler;
  readonly cursorFn?: unknown;
  readonly streaming?: boolean;
  readonly options: { readonly onexecute?: Method };
  /** Identifies the physical connection, once the query has been sent. */
  readonly state: object | null;
  /** Set by version 4. Version 3 does not expose the transaction status. */
  readonly connection?: {
    readonly status: string;
    readonly closed: unknown;
    readonly lease?: { closed: Promise<never> };
  };
  resolve: Method;
  reject: Method;
  executed: boolean;
  execute(): Query;
}

/** Creates a query with the handler of `template`. The options are the fourth argument in version 4, and the fifth in 3. */
export function createQuery(template: Query, text: string): Query {
  const options = { simple: true };
  return Reflect.construct(template.constructor, [[text], [], template.handler, options, options]) as Query;
}

/** Returns the SQL of `query` and its nested fragments, without the values. */
export function getText({ strings, args, constructor }: Query): string {
  if (args.length === 0) return strings[0] ?? '';
  return strings
    .map((text, index) => (args[index] instanceof constructor ? text + getText(args[index] as Query) : text))
    .join(' ');
}
