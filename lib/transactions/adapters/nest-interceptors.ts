import { clearHints } from '../../core/context/hints.js';
import { getCurrentSection, Section } from '../../core/context/section.js';
import { awaitSection } from '../../core/manager/reenter.js';
import { interceptMethod } from '../intercept.js';

type RouteHandler = () => Promise<unknown>;

/** The index of the route handler among the arguments of Nest's `InterceptorsConsumer.intercept`. */
const HANDLER_INDEX = 4;
const CONTEXT_TYPE_INDEX = 5;

/** An interceptor that opens a transaction or takes a lock awaits the route handler through RxJS, which hides that. */
export function instrumentNestInterceptors(contextCreator: object): void {
  interceptMethod(Reflect.get(contextCreator, 'interceptorsConsumer') as object, 'intercept', (proceed, args) => {
    // A message inherits the async context in which its transport started. Node reports only HTTP requests.
    if (args[CONTEXT_TYPE_INDEX] === 'rpc' || args[CONTEXT_TYPE_INDEX] === 'ws') clearHints();
    return proceed(...args.with(HANDLER_INDEX, markAwaitedByInterceptors(args[HANDLER_INDEX] as RouteHandler)));
  });
}

/** Makes `handler` count as awaited by every section that starts between this call and the call of the handler. */
function markAwaitedByInterceptors(handler: RouteHandler): RouteHandler {
  const outerSection = getCurrentSection();
  return () => {
    const parentSection = getCurrentSection();
    if (!parentSection || parentSection === outerSection) return handler();
    const section = new Section({}, parentSection);
    const outerSections = new Set(outerSection?.getChain());
    section.awaitingSections = [...parentSection.getChain().filter((each) => !outerSections.has(each))];
    return awaitSection(section, section.run(handler) as Promise<unknown>);
  };
}
