import type { Observable, Subscriber } from 'rxjs';
import type { Section } from '../context/section.js';

/** The subscribers through which sections consume their own Observables. */
const sectionsBySubscriber = new WeakMap<object, Section>();

/** Subscribes inside `section`, so that the locked calls which feed `source` can re-enter it. */
export function subscribeInSection(
  section: Section,
  source: Observable<unknown>,
  subscriber: Subscriber<unknown>,
): void {
  sectionsBySubscriber.set(subscriber, section);
  section.run(() => source.subscribe(subscriber));
}

/** Returns the sections whose own Observable `subscriber` feeds. They wait for it, although no stack trace shows that. */
export function findSubscribedSections(subscriber: Subscriber<unknown>): readonly Section[] {
  for (let link: object | undefined = subscriber; link; link = (link as { destination?: object }).destination) {
    const section = sectionsBySubscriber.get(link);
    if (section) return [section, ...(section.awaitingSections ?? [])];
  }
  return [];
}
